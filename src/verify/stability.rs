//! Which values are the same in every attempt, and which transactions are safe to retry.

use std::collections::HashMap;

use super::claims::{Claim, TRUE};
use super::{Prover, list, quoted};
use crate::config::model::{
    Action, Derivation, Operation, Schema, Step, Transaction, Value, Write, WriteKind,
};
use crate::config::{Place, Reference};

/// The attempts of one operation that share the values of `key`.
pub struct Attempts<'a> {
    pub operation: &'a Operation,
    pub key: &'a [Reference],
    /// That the key fixes the whole payload, or else the schema for which it does not.
    identified: Result<Claim, &'a Schema>,
    pub steps: Vec<StepClaims>,
}

#[derive(Default)]
pub struct StepClaims {
    /// That a transaction's `commit_key` is stable, where it has one.
    pub keyed: Option<Claim>,
    /// Only a transaction has this.
    pub retry_safe: Option<Claim>,
    /// That its outputs are stable, or that its one result is.
    pub binds: Vec<Claim>,
}

impl<'a> Prover<'a> {
    pub(super) fn attempts(
        &mut self,
        operation: &'a Operation,
        key: &'a [Reference],
    ) -> Attempts<'a> {
        let unidentified = operation.input.schemas.iter().find(|schema| {
            let in_key = |field| key.iter().any(|name| schema.field(name) == field);
            schema.identity.is_empty() || !schema.identity.iter().all(in_key)
        });
        let identified = match unidentified {
            Some(schema) => Err(&**schema),
            None => {
                Ok(self.claims.trusted(format!("the same {} means the same payload", quoted(key))))
            }
        };
        let mut attempts = Attempts { operation, key, identified, steps: Vec::new() };
        let mut overwriters = Overwriters { steps: operation.steps(), by_resource: HashMap::new() };
        for (index, step) in operation.steps().iter().enumerate() {
            let result = match &step.action {
                Action::Transaction(it) => {
                    let later = overwriters.after(index, it);
                    let claims = self.transaction(&attempts, step, it, later);
                    attempts.steps.push(claims);
                    continue;
                }
                Action::Request { to, with, .. } => {
                    Some(self.request_result(&attempts, step, *to, with))
                }
                Action::External { identity, stable_result, .. } => {
                    Some(self.external_result(&attempts, step, identity, *stable_result))
                }
                _ => None,
            };
            attempts.steps.push(StepClaims { binds: Vec::from_iter(result), ..Default::default() });
        }
        attempts
    }

    pub(super) fn stable<'d>(
        &mut self,
        attempts: &Attempts,
        derivations: impl IntoIterator<Item = &'d Derivation>,
    ) -> Claim {
        let mut parts = Vec::new();
        for Derivation { values, place } in derivations {
            parts.extend(values.iter().map(|value| self.stable_value(attempts, value, place)));
        }
        self.claims.all(parts)
    }

    fn stable_value(&mut self, attempts: &Attempts, value: &Value, place: &Place) -> Claim {
        let (name, why) = match value {
            Value::Input(field) => return self.stable_input(attempts, field, place),
            Value::Output { step, output } => return attempts.steps[*step].binds[*output],
            Value::Result { step } => return attempts.steps[*step].binds[0],
            Value::Read(name) => (&**name, "is read afresh by each attempt"),
            Value::Volatile(name) => (*name, "differs between attempts"),
        };
        let key = list(attempts.key);
        let help = format!(
            "use it only in a transaction with `commit_key: {key}`, and pass it on as an output"
        );
        self.claims.obstacle(place, format!("`{name}` {why}"), help)
    }

    fn stable_input(&mut self, attempts: &Attempts, field: &Reference, place: &Place) -> Claim {
        let input = &attempts.operation.input;
        if attempts.key.iter().any(|component| input.same(component, field)) {
            return TRUE;
        }
        let is_header =
            input.schemas.iter().any(|it| matches!(it.field(field), Reference::Header(_)));
        let help = match attempts.identified {
            _ if is_header => {
                format!("no identity covers a header, so add `{field}` to the requirement's `key`")
            }
            Ok(identified) => return identified,
            Err(schema) if schema.identity.is_empty() => {
                let fields: Vec<_> = attempts.key.iter().map(|name| schema.field(name)).collect();
                let on = match &*schema.name {
                    "" => "the input".into(),
                    name => format!("the schema `{name}`"),
                };
                format!(
                    "if the same key means the same payload, add `identity: {}` to {on}",
                    list(&fields)
                )
            }
            Err(schema) => {
                format!(
                    "make the requirement's `key` take in the whole identity, {}",
                    list(&schema.identity)
                )
            }
        };
        self.claims.obstacle(place, format!("`{field}` may differ between attempts"), help)
    }

    fn transaction(
        &mut self,
        attempts: &Attempts,
        step: &Step,
        transaction: &Transaction,
        overwriter: Option<&Step>,
    ) -> StepClaims {
        let name = &step.name;
        let keyed = transaction.commit_key.as_ref().map(|key| {
            let stable = self.stable(attempts, [key]);
            let fact = format!("`{name}` commits once for each value of its `commit_key`");
            let parts = [stable, self.claims.trusted(fact)];
            self.claims.all(parts)
        });
        let add_key = format!("add `commit_key: {}` to `{name}`", list(attempts.key));
        let replayable = |write: &Write| match write.kind {
            WriteKind::Update => self.stable(attempts, &write.uses),
            WriteKind::Insert => {
                self.claims.obstacle(&write.place, "a retry would insert again", &add_key)
            }
            WriteKind::Delete => {
                self.claims.obstacle(&write.place, "a retry would delete again", &add_key)
            }
        };
        let writes: Vec<_> = transaction.writes.iter().map(replayable).collect();
        let natural = self.claims.all(writes);

        let undone = overwriter.map_or(TRUE, |later| {
            let text = format!("a retry would repeat `{name}` and skip the keyed `{}`", later.name);
            let obstacle = self.claims.obstacle(&step.place, text, &add_key);
            self.claims.need(obstacle, &later.place, "its write would be undone")
        });
        let repeatable = self.claims.all([natural, undone]);
        let retry_safe = self.claims.either(keyed, repeatable);
        let retry_safe = self.claims.need(retry_safe, &step.place, "this must be safe to retry");

        let output = |(_, from): &(String, Derivation)| {
            let parts = [natural, self.stable(attempts, [from])];
            let recomputed = self.claims.all(parts);
            self.claims.either(keyed, recomputed)
        };
        let binds = transaction.outputs.iter().map(output).collect();
        StepClaims { keyed, retry_safe: Some(retry_safe), binds }
    }

    fn request_result(
        &mut self,
        attempts: &Attempts,
        step: &Step,
        to: usize,
        with: &[(Reference, Derivation)],
    ) -> Claim {
        let target = &self.model.operations[to];
        let name = &target.name;
        let replays = match self.replays[to] {
            Some(verdict) => {
                self.claims.cite(vec![verdict], format!("`{name}` replays its result (proven)"))
            }
            None => self.claims.obstacle(
                &target.place.at("requires").at("idempotency"),
                format!("`{name}` does not declare result replay"),
                format!("add `result: replay` under `requires.idempotency` of `{name}`"),
            ),
        };
        let key = target.requires.idempotency.iter().flatten();
        let mut parts: Vec<_> =
            key.map(|field| self.given(with, field, name, &step.place)).collect();
        parts.extend([self.stable(attempts, with.iter().map(|(_, from)| from)), replays]);
        let result = self.claims.all(parts);
        self.claims.need(result, &step.place, "this must get the same result again")
    }

    /// That `with` sends `field`, by which `receiver` knows a repeat.
    pub(super) fn given(
        &mut self,
        with: &[(Reference, Derivation)],
        field: &Reference,
        receiver: &str,
        place: &Place,
    ) -> Claim {
        if with.iter().any(|(given, _)| given == field) {
            return TRUE;
        }
        self.claims.obstacle(
            &place.at("with"),
            format!("`{field}` is not sent, and `{receiver}` knows a repeat by it"),
            format!("under `with`, give `{field}` a value that is the same in every attempt"),
        )
    }

    fn external_result(
        &mut self,
        attempts: &Attempts,
        step: &Step,
        identity: &Option<Derivation>,
        stable_result: bool,
    ) -> Claim {
        let name = &step.name;
        let declared = match stable_result {
            true => {
                self.claims.trusted(format!("`{name}` gives the same result for the same identity"))
            }
            false => self.claims.obstacle(
                &step.place.at("result"),
                format!("`{name}` may give another result when it is repeated"),
                "if it does replay its result, declare `result: stable` and its `identity`",
            ),
        };
        let parts =
            [declared, if stable_result { self.identity(attempts, step, identity) } else { TRUE }];
        self.claims.all(parts)
    }

    /// That an external has an identity, and a stable one.
    pub(super) fn identity(
        &mut self,
        attempts: &Attempts,
        step: &Step,
        identity: &Option<Derivation>,
    ) -> Claim {
        match identity {
            Some(identity) => self.stable(attempts, [identity]),
            None => self.claims.obstacle(
                &step.place,
                format!("`{}` has no `identity` to know a repeat by", step.name),
                format!("add the one that it is sent, such as `identity: {}`", list(attempts.key)),
            ),
        }
    }

    pub(super) fn decision_replays(
        &mut self,
        attempts: &Attempts,
        step: &Step,
        on: &Derivation,
    ) -> Claim {
        let stable = self.stable(attempts, [on]);
        self.claims.need(stable, &step.place, "this must go the same way again")
    }
}

/// Finds keyed transactions that write over an earlier update.
struct Overwriters<'a> {
    steps: &'a [Step],
    /// For each step, one such transaction that can follow it.
    by_resource: HashMap<Option<usize>, Vec<Option<&'a Step>>>,
}

impl<'a> Overwriters<'a> {
    fn after(&mut self, index: usize, first: &Transaction) -> Option<&'a Step> {
        if !first.updates() {
            return None;
        }
        let overwrites = |step: &&Step| {
            let Action::Transaction(later) = &step.action else { return false };
            later.commit_key.is_some()
                && later.writes.iter().any(|write| write.kind != WriteKind::Insert)
                && first.resource.zip(later.resource).is_none_or(|(a, b)| a == b)
        };
        let steps = self.steps;
        self.by_resource.entry(first.resource).or_insert_with(|| later(steps, overwrites))[index]
    }
}

/// For each step, a `wanted` one that comes after it on some path.
pub fn later(steps: &[Step], wanted: impl Fn(&&Step) -> bool) -> Vec<Option<&Step>> {
    let mut found = vec![None; steps.len()];
    for (index, step) in steps.iter().enumerate().rev() {
        let first = |next: &usize| Some(&steps[*next]).filter(&wanted).or(found[*next]);
        found[index] = step.next.iter().find_map(first);
    }
    found
}
