//! An operation's steps, laid out as a graph in which every value is bound on every path.

mod effects;
mod values;

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::Names;
use crate::config::file::{self, WordOr};
use crate::config::model::{Action, ChannelKind, Duplicates, Input, Program, Step, Value};
use crate::config::{Checked, Place};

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
