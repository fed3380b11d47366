//! Random systems of operations, judged by picket and by the naive checker.

use std::collections::HashMap;

use fastrand::Rng;
use picket::verify::Verdict;
use serde_json::{Map, Value, json};

use super::{naive, report};

const SYSTEMS: u64 = 800;
/// `op0` to `op2` take requests, and the others consume a channel.
const REQUESTS: usize = 3;
const OPERATIONS: usize = 5;

#[test]
fn picket_agrees_with_a_checker_that_lists_every_path() {
    let mut outcomes = HashMap::<_, usize>::new();
    for seed in 0..SYSTEMS {
        let config = Generator { rng: Rng::with_seed(seed), names: 0 }.system();
        let (proven, without_cycles) = naive::check(&config);
        for finding in report(&config.to_string()).requirements {
            let verdict = (finding.operation, finding.requirement.as_str());
            let holds = proven.contains(&verdict);
            let expected = (holds, holds && !without_cycles.contains(&verdict));
            let found = (finding.verdict == Verdict::Proven, finding.coinductive);
            assert_eq!(found, expected, "{verdict:?} with seed {seed}: {config:#}");
            assert_eq!(
                (finding.obstacles.is_empty(), finding.premises.is_empty()),
                (holds, !holds)
            );
            *outcomes.entry((verdict.1, found)).or_default() += 1;
        }
    }
    // Unproven, proven and coinductive must each have come up for all three requirements.
    assert_eq!(outcomes.len(), 9, "{outcomes:?}");
}

struct Generator {
    rng: Rng,
    names: usize,
}

impl Generator {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    /// Null reads as an absent key.
    fn maybe(&mut self, percent: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.chance(percent) { make(self) } else { Value::Null }
    }

    fn key(&mut self) -> Value {
        if self.chance(85) {
            json!(["body.id"])
        } else {
            self.pick(&[json!(["body.e"]), json!(["body.id", "header.h"])])
        }
    }

    fn system(&mut self) -> Value {
        let mut schema = || {
            let identity = self.maybe(90, |it| json!([it.pick(&["body.id", "body.id", "body.n"])]));
            json!({ "identity": identity, "aliases": self.maybe(50, |_| json!({ "body.e": "body.id" })) })
        };
        let mut channel =
            |kind| json!({ "kind": kind, "schemas": { "A": schema(), "B": schema() } });
        let channels = json!({ "topic": channel("topic"), "outbox": channel("outbox") });
        let resource = |url| json!({ "url": url, "lease": "main", "fence": "gate" });
        json!({
            "service": "a",
            "leases": { "main": {} },
            "resources": { "db": resource("http://db"), "log": resource("http://log") },
            "channels": channels,
            "operations": Map::from_iter((0..OPERATIONS).map(|index| (format!("op{index}"), self.operation(index)))),
        })
    }

    fn operation(&mut self, index: usize) -> Value {
        let input = match index < REQUESTS {
            true => json!({ "identity": self.maybe(80, Self::key) }),
            false => json!({
                "channel": self.pick(&["topic", "outbox"]),
                "schemas": self.pick(&[&["A"][..], &["B"], &["A", "B"], &["A", "B"], &[]]),
                "delivery": self.pick(&["at_least_once", "at_most_once"]),
            }),
        };
        let idempotency = self.maybe(
            95,
            |it| json!({ "key": it.key(), "result": it.maybe(90, |_| json!("replay")) }),
        );
        let recoverability =
            json!({ "key": self.key(), "level": self.pick(&["resumable", "guaranteed"]) });
        json!({
            "input": input,
            "requires": { "idempotency": idempotency, "recoverability": recoverability },
            "steps": self.maybe(97, |it| json!(it.steps(&mut Vec::new(), 2).0)),
        })
    }

    /// The steps, and whether some path carries on after them.
    fn steps(&mut self, bound: &mut Vec<String>, depth: usize) -> (Vec<Value>, bool) {
        let mut steps = Vec::new();
        for _ in 0..self.rng.usize(..=2 + depth) {
            self.names += 1;
            let name = format!("s{}", self.names);
            let (step, carries_on) = match self.rng.u8(..20) {
                0..6 => (self.transaction(&name, bound), true),
                6..11 => (self.request(&name, bound), true),
                11 => (self.external(&name, bound), true),
                12 => {
                    let mut step = self.message("topic", bound);
                    step["publish"] = json!(name);
                    (step, true)
                }
                13..17 if depth > 0 => self.decision(bound, depth),
                13 => (json!("complete"), false),
                _ => (json!({ "return": { "from": self.derivation(bound) } }), false),
            };
            steps.push(step);
            if !carries_on {
                return (steps, false);
            }
        }
        (steps, true)
    }

    fn decision(&mut self, bound: &mut Vec<String>, depth: usize) -> (Value, bool) {
        let result = bound.iter().rfind(|name| !name.contains('.')).cloned();
        let (mut step, arms) = match result.filter(|_| self.chance(60)) {
            Some(result) => (json!({ "match": result }), ["ok", "err"]),
            None => (json!({ "branch": self.derivation(bound) }), ["then", "else"]),
        };
        let mut open = Vec::new();
        for arm in arms {
            let mut inner = bound.clone();
            let (steps, carries_on) = self.steps(&mut inner, depth - 1);
            step[arm] = json!(steps);
            open.extend(carries_on.then_some(inner));
        }
        if let [only] = &open[..] {
            bound.clone_from(only);
        }
        (step, !open.is_empty())
    }

    fn derivation(&mut self, bound: &[String]) -> Value {
        json!([match self.rng.u8(..20) {
            0 => self.pick(&["now", "header.h", "body.e"]).into(),
            1..4 => "body.n".into(),
            4..13 if !bound.is_empty() => self.pick(bound),
            _ => String::from("body.id"),
        }])
    }

    fn with(&mut self, bound: &[String]) -> Value {
        let mut with = json!({});
        for (field, percent) in [("body.id", 95), ("body.n", 40), ("header.h", 15)] {
            if self.chance(percent) {
                with[field] = self.derivation(bound);
            }
        }
        with
    }

    fn message(&mut self, channel: &str, bound: &[String]) -> Value {
        json!({ "to": channel, "schema": self.pick(&["A", "B"]), "with": self.with(bound) })
    }

    fn transaction(&mut self, name: &str, bound: &mut Vec<String>) -> Value {
        let (mut inner, mut does) = (bound.clone(), Vec::new());
        if self.chance(30) {
            does.push(json!({ "read": "seen" }));
            inner.push(format!("{name}.seen"));
        }
        for _ in 0..self.rng.usize(..=2) {
            does.push(match self.pick(&["update", "update", "update", "insert", "delete", "outbox"]) {
                "outbox" => json!({ "outbox": self.message("outbox", &inner) }),
                kind => json!({ kind: { "where": self.derivation(&inner), "from": self.derivation(&inner) } }),
            });
        }
        let step = json!({
            "transaction": name,
            "resource": self.maybe(80, |it| json!(it.pick(&["db", "log"]))),
            "commit_key": self.maybe(55, |it| it.derivation(bound)),
            "does": does,
            "outputs": { "out": self.derivation(&inner) },
        });
        bound.push(format!("{name}.out"));
        step
    }

    fn request(&mut self, name: &str, bound: &mut Vec<String>) -> Value {
        let (to, with) = (format!("op{}", self.rng.usize(..REQUESTS)), self.with(bound));
        bound.push(name.into());
        json!({ "request": name, "to": to, "with": with, "retry": self.pick(&["never", "may_repeat"]) })
    }

    fn external(&mut self, name: &str, bound: &mut Vec<String>) -> Value {
        let identity = self.maybe(85, |it| it.derivation(bound));
        bound.push(name.into());
        json!({
            "external": name,
            "duplicates": self.pick(&["identical", "identical", "side_effect_free", "harmful"]),
            "identity": identity,
            "result": self.pick(&["stable", "stable", "unstable"]),
        })
    }
}
