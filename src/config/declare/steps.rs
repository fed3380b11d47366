//! An operation's steps, laid out as a graph in which every value is bound on every path.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::channels::find_schema;
use super::operation::fits;
use super::{Names, parsed, within_route};
use crate::config::file::{self, WordOr};
use crate::config::model::{
    Action, ChannelKind, Derivation, Duplicates, Input, Message, Program, Step, Transaction, Value,
    Write, WriteKind,
};
use crate::config::{Checked, Diagnostic, Place, Reference};

const VOLATILE: [&str; 4] = ["now", "random", "fence", "unknown"];
const INPUT_PARTS: [&str; 4] = ["path", "query", "header", "body"];

pub fn program(
    steps: &file::Steps,
    input: &Input,
    names: &Names,
    place: &Place,
) -> Checked<Program> {
    let (laid, named, bound, reads) = Default::default();
    let mut walk = Walk { input, names, steps: laid, named, bound, reads };
    let open = walk.list(steps, Vec::new(), place)?;
    if !open.is_empty() {
        walk.add(String::new(), Action::Complete, &open, place.clone());
    }
    Ok(Program { steps: walk.steps })
}

struct Walk<'a> {
    input: &'a Input,
    names: &'a Names<'a>,
    steps: Vec<Step>,
    named: HashMap<String, usize>,
    /// The values that every path to this point has bound, the latest last.
    bound: IndexMap<String, Value>,
    /// Every read so far, visible or not.
    reads: HashSet<String>,
}

impl Walk<'_> {
    /// Lays `list` out after the steps in `open`, and returns those after which it carries on.
    fn list(
        &mut self,
        list: &file::Steps,
        mut open: Vec<usize>,
        place: &Place,
    ) -> Checked<Vec<usize>> {
        for (index, step) in list.iter().flatten().enumerate() {
            let place = place.member(index);
            let reachable = index == 0 || !open.is_empty();
            place.ensure(reachable, "every path has ended before this step", "remove it")?;
            let (name, action) = match step {
                WordOr::Word(file::Ending::Complete) => (String::new(), Action::Complete),
                WordOr::Full(step) => self.step(step, &place)?,
            };
            let ends = matches!(action, Action::Return(_) | Action::Complete);
            let id = self.add(name, action, &open, place.clone());
            open = match step {
                WordOr::Full(it) if it.r#match.is_some() => {
                    self.arms(id, [(&it.ok, place.at("ok")), (&it.err, place.at("err"))])?
                }
                WordOr::Full(it) if it.branch.is_some() => {
                    self.arms(id, [(&it.then, place.at("then")), (&it.r#else, place.at("else"))])?
                }
                _ if ends => Vec::new(),
                _ => vec![id],
            };
        }
        Ok(open)
    }

    fn add(&mut self, name: String, action: Action, after: &[usize], place: Place) -> usize {
        let id = self.steps.len();
        after.iter().for_each(|before| self.steps[*before].next.push(id));
        self.steps.push(Step { name, action, next: Vec::new(), place });
        id
    }

    fn arms(&mut self, decision: usize, arms: [(&file::Steps, Place); 2]) -> Checked<Vec<usize>> {
        let before = self.bound.len();
        let mut carrying_on = Vec::new();
        for (arm, place) in arms {
            let open = self.list(arm, vec![decision], &place)?;
            let bound: Vec<_> = self.bound.drain(before..).collect();
            if !open.is_empty() {
                carrying_on.push((open, bound));
            }
        }
        // Names are unique, so what an arm binds outlasts it only if the other arm ends.
        if let [(_, bound)] = &mut carrying_on[..] {
            self.bound.extend(bound.drain(..));
        }
        let mut open: Vec<_> = carrying_on.into_iter().flat_map(|(open, _)| open).collect();
        open.dedup();
        Ok(open)
    }

    fn step(&mut self, it: &file::Step, place: &Place) -> Checked<(String, Action)> {
        let kind = kind(it, place)?;
        let name =
            [&it.transaction, &it.request, &it.publish, &it.external].into_iter().flatten().next();
        let name =
            name.map(|name| self.claim(name, &place.at(kind))).transpose()?.unwrap_or_default();
        let action = match kind {
            "transaction" => Action::Transaction(self.transaction(&name, it, place)?),
            "request" => self.request(it, place)?,
            "publish" => Action::Publish(self.message(
                ChannelKind::Topic,
                &it.to,
                &it.schema,
                &it.with,
                place,
            )?),
            "external" => Action::External {
                duplicates: it.duplicates.unwrap_or(Duplicates::Harmful),
                identity: self.key(&it.identity, place.at("identity"))?,
                stable_result: it.result == Some(file::Stability::Stable),
            },
            "match" => {
                let result = self.derive(it.r#match.as_slice(), place.at("match"))?;
                let on_result = matches!(result.values[..], [Value::Result { .. }]);
                let help = "use `branch` to decide on other values";
                result.place.ensure(on_result, "`match` takes a request or an external", help)?;
                Action::Decision(result)
            }
            "branch" => Action::Decision(
                self.derive(it.branch.as_deref().unwrap_or(&[]), place.at("branch"))?,
            ),
            _ => {
                let from = it.r#return.as_ref().and_then(|it| it.from.as_deref());
                Action::Return(self.derive(from.unwrap_or(&[]), place.at("return").at("from"))?)
            }
        };
        if matches!(action, Action::Request { .. } | Action::External { .. }) {
            self.bound.insert(name.clone(), Value::Result { step: self.steps.len() });
        }
        Ok((name, action))
    }

    fn claim(&mut self, name: &str, place: &Place) -> Checked<String> {
        let free = !name.is_empty()
            && !name.contains('.')
            && !VOLATILE.contains(&name)
            && !INPUT_PARTS.contains(&name);
        let help = "choose a name that has no `.` and begins no other reference";
        place.ensure(free, "this cannot name a step", help)?;
        match self.named.insert(name.into(), self.steps.len()) {
            None => Ok(name.into()),
            Some(first) => Err(place
                .error(format!("two steps are named `{name}`"), "rename one")
                .at(&self.steps[first].place, "the first")),
        }
    }

    fn transaction(&mut self, name: &str, it: &file::Step, place: &Place) -> Checked<Transaction> {
        let resource = (it.resource.as_ref())
            .map(|name| self.names.file.resources.find("resource", name, &place.at("resource")))
            .transpose()?;
        let commit_key = self.key(&it.commit_key, place.at("commit_key"))?;
        let (before, mut writes, mut outbox) = (self.bound.len(), Vec::new(), Vec::new());
        for (index, action) in it.does.iter().flatten().enumerate() {
            let place = place.at("does").member(index);
            let file::Action { read, update, insert, delete, outbox: message } = action;
            match (read, update, insert, delete, message) {
                (Some(read), None, None, None, None) => {
                    let read = format!("{name}.{read}");
                    place.ensure(
                        self.reads.insert(read.clone()),
                        "this is read twice",
                        "rename one",
                    )?;
                    self.bound.insert(read.clone(), Value::Read(read));
                }
                (None, Some(it), None, None, None) => {
                    place.at("update").need(&it.from, "from", "[body.amount]")?;
                    writes.push(self.write(WriteKind::Update, it, place.at("update"))?);
                }
                (None, None, Some(it), None, None) => {
                    writes.push(self.write(WriteKind::Insert, it, place.at("insert"))?);
                }
                (None, None, None, Some(it), None) => {
                    writes.push(self.write(WriteKind::Delete, it, place.at("delete"))?);
                }
                (None, None, None, None, Some(file::Message { to, schema, with })) => {
                    outbox.push(self.message(
                        ChannelKind::Outbox,
                        to,
                        schema,
                        with,
                        &place.at("outbox"),
                    )?);
                }
                _ => {
                    let help =
                        "give each `read`, `update`, `insert`, `delete` and `outbox` its own `-`";
                    return Err(place.error("an item of `does` is exactly one action", help));
                }
            }
        }
        let outputs: Vec<_> = (it.outputs.iter().flatten())
            .map(|(name, from)| {
                Ok((name.clone(), self.derive(from, place.at("outputs").member(name))?))
            })
            .collect::<Checked<_>>()?;
        self.bound.truncate(before);
        for (output, (member, _)) in outputs.iter().enumerate() {
            let step = self.steps.len();
            self.bound.insert(format!("{name}.{member}"), Value::Output { step, output });
        }
        Ok(Transaction { resource, commit_key, writes, outbox, outputs })
    }

    fn write(&self, kind: WriteKind, write: &file::Write, place: Place) -> Checked<Write> {
        let uses = [("where", &write.r#where), ("from", &write.from)]
            .into_iter()
            .filter_map(|(key, words)| Some(self.derive(words.as_ref()?, place.at(key))))
            .collect::<Checked<_>>()?;
        Ok(Write { kind, uses, place })
    }

    fn request(&self, it: &file::Step, place: &Place) -> Checked<Action> {
        let (name, own) = (place.need(&it.to, "to", "billing.charge")?, self.names.service);
        let Some((to, target)) =
            self.names.operations.get(&name.rsplit_once('.').unwrap_or((own, name)))
        else {
            let mut known: Vec<_> = (self.names.operations.keys())
                .map(
                    |(of, name)| if *of == own { name.to_string() } else { format!("{of}.{name}") },
                )
                .collect();
            known.sort();
            let error = place.at("to").unknown("operation", name, known);
            return Err(error.note("another service's operations need its file in `include`"));
        };
        let input = target.input.as_ref();
        place.at("to").ensure(
            input.is_none_or(|input| input.channel.is_none()),
            "this operation takes its input from a channel, and no request",
            "use `publish` or `outbox`",
        )?;
        let with = self.with(&it.with, |field| field, place)?;
        let route = input.and_then(|input| input.route.as_ref()).map(|route| &route.0);
        with.iter().try_for_each(|(field, from)| within_route(field, route, &from.place))?;
        Ok(Action::Request { to: *to, may_repeat: it.retry == Some(file::Retry::MayRepeat), with })
    }

    fn message(
        &self,
        kind: ChannelKind,
        to: &Option<String>,
        schema: &Option<String>,
        with: &file::Derivations,
        place: &Place,
    ) -> Checked<Message> {
        let name = place.need(to, "to", "CHANNEL")?;
        let (index, channel) = self.names.channels.find(name, &place.at("to"))?;
        let (message, help) = match kind {
            ChannelKind::Topic => ("this channel is an outbox", "use `outbox` in a transaction"),
            ChannelKind::Outbox => ("this channel is a topic", "use a `publish` step"),
        };
        place.at("to").ensure(channel.kind == kind, message, help)?;
        let name = place.need(schema, "schema", &channel.schemas[0].name)?;
        let schema = find_schema(channel, name, &place.at("schema"))?;
        let with = self.with(with, |field| schema.field(&field).clone(), place)?;
        Ok(Message { channel: index, schema, with, place: place.clone() })
    }

    fn with(
        &self,
        with: &file::Derivations,
        resolve: impl Fn(Reference) -> Reference,
        place: &Place,
    ) -> Checked<Vec<(Reference, Derivation)>> {
        let mut fields = IndexMap::new();
        for (field, from) in with.iter().flatten() {
            let place = place.at("with").member(field);
            let field = resolve(parsed(field.parse(), &place)?);
            let twice = fields.insert(field, self.derive(from, place.clone())?);
            place.ensure(
                twice.is_none(),
                "this field is given twice",
                "keep one spelling of it",
            )?;
        }
        Ok(fields.into_iter().collect())
    }

    fn key(&self, words: &Option<file::Derivation>, place: Place) -> Checked<Option<Derivation>> {
        let Some(words) = words else { return Ok(None) };
        place.ensure(!words.is_empty(), "this key is empty", "name at least one value")?;
        self.derive(words, place).map(Some)
    }

    fn derive(&self, words: &[String], place: Place) -> Checked<Derivation> {
        let values = words.iter().map(|word| self.value(word, &place)).collect::<Checked<_>>()?;
        Ok(Derivation { values, place })
    }

    fn value(&self, word: &str, place: &Place) -> Checked<Value> {
        let (first, _) = word.split_once('.').unwrap_or((word, ""));
        if INPUT_PARTS.contains(&first) {
            let field = parsed(word.parse(), place)?;
            return fits(&field, self.input, place).map(|()| Value::Input(field));
        }
        let volatile = VOLATILE.into_iter().find(|name| *name == word).map(Value::Volatile);
        volatile.or_else(|| self.bound.get(word).cloned()).ok_or_else(|| self.unbound(word, place))
    }

    fn unbound(&self, word: &str, place: &Place) -> Diagnostic {
        let (name, member) = word.split_once('.').unwrap_or((word, ""));
        let step = self.named.get(name).and_then(|step| self.steps.get(*step));
        let binds_it = |step: &&Step| match &step.action {
            Action::Transaction(it) => it.outputs.iter().any(|(name, _)| name == member),
            Action::Request { .. } | Action::External { .. } => member.is_empty(),
            _ => false,
        };
        if let Some(step) = step.filter(binds_it) {
            let help = "move that step before the decision, or this one into its arm";
            let error = place.error(format!("some path to this step does not bind `{word}`"), help);
            return error.at(&step.place, "bound only where this step runs");
        }
        if self.reads.contains(word) {
            let help = "list it under that transaction's `outputs`";
            return place.error(format!("`{word}` is visible only inside its transaction"), help);
        }
        let inputs = INPUT_PARTS.map(|part| match member {
            "" => format!("{part}.NAME"),
            _ => format!("{part}.{member}"),
        });
        let known = self.bound.keys().chain(&inputs).map(String::as_str).chain(VOLATILE);
        place.unknown("value", word, known)
    }
}

/// The key that says what a step is. Every other key must belong to that kind of step.
fn kind(it: &file::Step, place: &Place) -> Checked<&'static str> {
    let kinds = [
        ("transaction", it.transaction.is_some()),
        ("request", it.request.is_some()),
        ("publish", it.publish.is_some()),
        ("external", it.external.is_some()),
        ("match", it.r#match.is_some()),
        ("branch", it.branch.is_some()),
        ("return", it.r#return.is_some()),
    ];
    let mut given = kinds.iter().filter(|(_, given)| *given);
    let (Some((kind, _)), None) = (given.next(), given.next()) else {
        let help = "begin each with `- transaction: NAME`, `- request: NAME`, `- publish: NAME`, \
            `- external: NAME`, `- match: NAME`, `- branch: [REFS]`, `- return: {}` or `- complete`";
        return Err(place.error("a step is of exactly one kind", help));
    };
    let keys: [(_, _, &[&str]); 16] = [
        ("resource", it.resource.is_some(), &["transaction"]),
        ("commit_key", it.commit_key.is_some(), &["transaction"]),
        ("does", it.does.is_some(), &["transaction"]),
        ("outputs", it.outputs.is_some(), &["transaction"]),
        ("to", it.to.is_some(), &["request", "publish"]),
        ("with", it.with.is_some(), &["request", "publish"]),
        ("retry", it.retry.is_some(), &["request"]),
        ("schema", it.schema.is_some(), &["publish"]),
        ("duplicates", it.duplicates.is_some(), &["external"]),
        ("identity", it.identity.is_some(), &["external"]),
        ("result", it.result.is_some(), &["external"]),
        ("ok", it.ok.is_some(), &["match"]),
        ("err", it.err.is_some(), &["match"]),
        ("then", it.then.is_some(), &["branch"]),
        ("else", it.r#else.is_some(), &["branch"]),
        ("return", it.r#return.is_some(), &["return"]),
    ];
    match keys.into_iter().find(|(_, given, kinds)| *given && !kinds.contains(kind)) {
        None => Ok(kind),
        Some((key, _, kinds)) => Err(place.at(key).error(
            format!("a `{kind}` step has no `{key}`"),
            format!("remove it, or move it to a `{}` step", kinds[0]),
        )),
    }
}
