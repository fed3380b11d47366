//! A checker that follows docs/requirements.md to the letter: it lists every path, and passes over
//! all operations until nothing changes. It reads the JSON itself, and shares no code with picket.

use std::collections::BTreeSet;

use serde_json::Value;

/// Pairs of an operation and a requirement.
pub type Verdicts = BTreeSet<(String, &'static str)>;

/// What is proven, and which of those verdicts need no cycle.
pub fn check(config: &Value) -> (Verdicts, Verdicts) {
    let everything = |name: &String| ["idempotency", "result_replay"].map(|it| (name.clone(), it));
    let all = members(&config["operations"]).flat_map(|(name, _)| everything(name)).collect();
    (fixpoint(config, all), fixpoint(config, Verdicts::new()))
}

fn fixpoint(config: &Value, mut assumed: Verdicts) -> Verdicts {
    loop {
        let mut found = Verdicts::new();
        for (name, operation) in members(&config["operations"]) {
            let requires = &operation["requires"];
            let (idempotency, recovery) = (&requires["idempotency"], &requires["recoverability"]);
            let on_all_paths = |declared: &Value, rule: fn(&Attempt) -> bool| {
                let key = words(&declared["key"]);
                let attempt =
                    |path| Attempt { config, operation, key: key.clone(), path, assumed: &assumed };
                admitted(config, operation).is_empty()
                    || (operation["steps"].is_array()
                        && paths(items(&operation["steps"]).collect())
                            .into_iter()
                            .all(|it| rule(&attempt(it))))
            };
            let verdicts = [
                (
                    "idempotency",
                    idempotency.is_object() && on_all_paths(idempotency, |it| it.idempotent()),
                ),
                (
                    "result_replay",
                    idempotency["result"] == "replay"
                        && on_all_paths(idempotency, |it| it.replays()),
                ),
                (
                    "recoverability",
                    recovery.is_object()
                        && on_all_paths(recovery, |it| it.resumes())
                        && (recovery["level"] == "resumable" || is_retried(config, name)),
                ),
            ];
            found.extend(
                verdicts.iter().filter(|(_, holds)| *holds).map(|(it, _)| (name.clone(), *it)),
            );
        }
        if found == assumed {
            return found;
        }
        assumed = found;
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn words(list: &Value) -> Vec<&str> {
    items(list).chain([list]).filter_map(Value::as_str).collect()
}

fn has(step: &Value, key: &str) -> bool {
    !step[key].is_null()
}

fn paths(steps: Vec<&Value>) -> Vec<Vec<&Value>> {
    let Some((&first, rest)) = steps.split_first() else { return vec![Vec::new()] };
    let arms = match first {
        _ if first == "complete" => return vec![Vec::new()],
        _ if has(first, "return") => return vec![vec![first]],
        _ if has(first, "match") => vec!["ok", "err"],
        _ if has(first, "branch") => vec!["then", "else"],
        _ => vec!["no arm"],
    };
    let through = |arm| paths(items(&first[arm]).chain(rest.iter().copied()).collect());
    arms.into_iter().flat_map(through).map(|tail| [vec![first], tail].concat()).collect()
}

/// For a request, the input stands in for its one schema.
fn admitted<'a>(config: &'a Value, operation: &'a Value) -> Vec<&'a Value> {
    let input = &operation["input"];
    let Some(channel) = input["channel"].as_str() else { return vec![input] };
    words(&input["schemas"])
        .iter()
        .map(|name| &config["channels"][channel]["schemas"][name])
        .collect()
}

fn field<'a>(schema: &'a Value, name: &'a str) -> &'a str {
    schema["aliases"][name].as_str().unwrap_or(name)
}

fn is_retried(config: &Value, name: &str) -> bool {
    let repeats = |caller: &Value| {
        let mut steps = paths(items(&caller["steps"]).collect()).into_iter().flatten();
        !admitted(config, caller).is_empty()
            && steps.any(|it| it["to"] == name && it["retry"] == "may_repeat")
    };
    config["operations"][name]["input"]["delivery"] == "at_least_once"
        || members(&config["operations"]).any(|(_, caller)| repeats(caller))
}

fn actions<'a>(transaction: &'a Value, kind: &str) -> Vec<&'a Value> {
    items(&transaction["does"]).filter_map(|action| action.get(kind)).collect()
}

struct Attempt<'a> {
    config: &'a Value,
    operation: &'a Value,
    key: Vec<&'a str>,
    path: Vec<&'a Value>,
    assumed: &'a Verdicts,
}

impl Attempt<'_> {
    fn holds(&self, operation: &str, requirement: &'static str) -> bool {
        self.assumed.contains(&(operation.into(), requirement))
    }

    fn stable(&self, derivation: &Value) -> bool {
        words(derivation).iter().all(|word| self.stable_word(word))
    }

    fn all_stable(&self, with: &Value) -> bool {
        members(with).all(|(_, from)| self.stable(from))
    }

    fn stable_word(&self, word: &str) -> bool {
        let (name, member) = word.split_once('.').unwrap_or((word, ""));
        let step = |kind: &str| self.path.iter().find(|step| step[kind] == name);
        if ["body", "header"].contains(&name) {
            let schemas = admitted(self.config, self.operation);
            let identified = |schema: &&Value| {
                let key: Vec<_> = self.key.iter().map(|it| field(schema, it)).collect();
                has(schema, "identity")
                    && words(&schema["identity"]).iter().all(|it| key.contains(it))
            };
            self.key.iter().any(|key| schemas.iter().all(|it| field(it, key) == field(it, word)))
                || (name == "body" && schemas.iter().all(identified))
        } else if let Some(step) = step("transaction") {
            has(&step["outputs"], member)
                && (self.keyed(step)
                    || (self.natural(step) && self.stable(&step["outputs"][member])))
        } else if let Some(step) = step("request") {
            let to = step["to"].as_str().unwrap();
            self.all_stable(&step["with"])
                && self.key_of(to).iter().all(|it| has(&step["with"], it))
                && self.holds(to, "result_replay")
        } else {
            step("external").is_some_and(|it| it["result"] == "stable" && self.identified(it))
        }
    }

    fn key_of(&self, operation: &str) -> Vec<&str> {
        words(&self.config["operations"][operation]["requires"]["idempotency"]["key"])
    }

    fn identified(&self, external: &Value) -> bool {
        has(external, "identity") && self.stable(&external["identity"])
    }

    fn keyed(&self, transaction: &Value) -> bool {
        has(transaction, "commit_key") && self.stable(&transaction["commit_key"])
    }

    fn natural(&self, transaction: &Value) -> bool {
        actions(transaction, "insert").is_empty()
            && actions(transaction, "delete").is_empty()
            && actions(transaction, "update").iter().all(|it| self.all_stable(it))
    }

    fn retry_safe(&self, at: usize) -> bool {
        let step = self.path[at];
        let overwrites = |later: &&Value| {
            has(later, "commit_key")
                && actions(later, "update").len() + actions(later, "delete").len() > 0
                && (later["resource"] == step["resource"]
                    || !has(later, "resource")
                    || !has(step, "resource"))
        };
        let undoes =
            !actions(step, "update").is_empty() && self.path[at + 1..].iter().any(overwrites);
        self.keyed(step) || (self.natural(step) && !undoes)
    }

    fn message_is_safe(&self, message: &Value) -> bool {
        let [channel, name] = ["to", "schema"].map(|key| message[key].as_str().unwrap());
        let schema = &self.config["channels"][channel]["schemas"][name];
        let given = |it: &&str| {
            members(&message["with"]).any(|(sent, _)| field(schema, sent) == field(schema, it))
        };
        let mut consumers = members(&self.config["operations"]).filter(|(_, it)| {
            it["input"]["channel"] == channel && words(&it["input"]["schemas"]).contains(&name)
        });
        has(schema, "identity")
            && words(&schema["identity"]).iter().all(given)
            && self.all_stable(&message["with"])
            && consumers
                .all(|(it, _)| self.holds(it, "idempotency") && self.key_of(it).iter().all(given))
    }

    fn decision_replays(&self, step: &Value) -> bool {
        self.stable(&step["branch"]) && self.stable(&step["match"])
    }

    fn idempotent(&self) -> bool {
        self.path.iter().enumerate().all(|(at, step)| {
            if has(step, "transaction") {
                let sent_safely =
                    |message: &&Value| self.keyed(step) || self.message_is_safe(message);
                self.retry_safe(at) && actions(step, "outbox").iter().all(sent_safely)
            } else if has(step, "request") {
                let (to, with) = (step["to"].as_str().unwrap(), &step["with"]);
                self.holds(to, "idempotency")
                    && self.key_of(to).iter().all(|it| has(with, it) && self.stable(&with[it]))
                    && (!has(&self.config["operations"][to]["input"], "identity")
                        || self.all_stable(with))
            } else if has(step, "publish") {
                self.message_is_safe(step)
            } else if has(step, "external") {
                step["duplicates"] == "side_effect_free"
                    || (step["duplicates"] == "identical" && self.identified(step))
            } else {
                self.decision_replays(step)
            }
        })
    }

    fn replays(&self) -> bool {
        self.path.last().filter(|step| has(step, "return")).is_none_or(|last| {
            self.stable(&last["return"]["from"])
                && self.path.iter().all(|step| self.decision_replays(step))
        })
    }

    fn resumes(&self) -> bool {
        self.path.iter().enumerate().all(|(at, step)| {
            let is_decision = has(step, "branch") || has(step, "match");
            let text = step.to_string();
            let outputs = self.path[..at].iter().filter_map(|it| it["transaction"].as_str());
            let mut used = outputs
                .map(|name| format!("{name}.out"))
                .filter(|it| text.contains(&format!("\"{it}\"")));
            (!has(step, "transaction") || at + 1 == self.path.len() || self.retry_safe(at))
                && (is_decision || used.all(|output| self.stable_word(&output)))
        })
    }
}
