//! Idempotency: repeated attempts of one logical invocation do no visible work twice.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::claims::{Claim, TRUE};
use super::stability::{Attempts, StepClaims};
use super::{Caveat, Prover, list, quoted};
use crate::config::Reference;
use crate::config::model::{Action, Derivation, Duplicates, Message, Step, Transaction, Value};

/// By channel and schema. Publications share these, or their number would multiply.
pub type Consumers<'a> = HashMap<(usize, &'a str), Audience<'a>>;

#[derive(Clone)]
pub struct Audience<'a> {
    collapses_duplicates: Claim,
    /// Each field of a consumer's key, and one such consumer.
    key_fields: IndexMap<&'a Reference, &'a str>,
}

impl<'a> Prover<'a> {
    pub(super) fn idempotency(&mut self, attempts: &Attempts<'a>, verdict: Claim) -> Claim {
        let mut legs = Vec::new();
        for (step, claims) in attempts.operation.steps().iter().zip(&attempts.steps) {
            legs.extend(claims.retry_safe);
            let effect = match &step.action {
                Action::Transaction(transaction) => {
                    self.warn_of_commit(attempts, step, transaction, claims, verdict);
                    for message in &transaction.outbox {
                        let repeatable = self.message(attempts, message, claims.keyed);
                        legs.push(self.claims.need(
                            repeatable,
                            &message.place,
                            "this must be safe to repeat",
                        ));
                    }
                    continue;
                }
                Action::Request { to, with, .. } => self.request(attempts, step, *to, with),
                Action::Publish(message) => self.message(attempts, message, None),
                Action::External { duplicates, identity, .. } => {
                    self.external(attempts, step, *duplicates, identity)
                }
                Action::Decision(on) => {
                    legs.push(self.decision_replays(attempts, step, on));
                    continue;
                }
                Action::Return(_) | Action::Complete => continue,
            };
            legs.push(self.claims.need(effect, &step.place, "this must be safe to repeat"));
        }
        self.claims.all(legs)
    }

    fn request(
        &mut self,
        attempts: &Attempts,
        step: &Step,
        to: usize,
        with: &[(Reference, Derivation)],
    ) -> Claim {
        let target = &self.model.operations[to];
        let key = target.requires.idempotency.as_deref().unwrap_or_default();
        let mut parts: Vec<_> =
            key.iter().map(|field| self.given(with, field, &target.name, &step.place)).collect();
        // The target's proof may count on the same identity bringing the same payload.
        let whole = target.input.schemas.iter().any(|schema| !schema.identity.is_empty());
        let counted = with.iter().filter(|(field, _)| whole || key.contains(field));
        parts.push(self.stable(attempts, counted.map(|(_, from)| from)));
        let collapses = self.collapses_duplicates(to);
        parts.push(
            self.claims.cite(vec![collapses], format!("`{}` is idempotent (proven)", target.name)),
        );
        self.claims.all(parts)
    }

    fn collapses_duplicates(&mut self, index: usize) -> Claim {
        let operation = &self.model.operations[index];
        let name = &operation.name;
        self.idempotent[index].unwrap_or_else(|| {
            self.claims.obstacle(
                &operation.place.at("requires"),
                format!("`{name}` does not declare idempotency"),
                format!("add `idempotency: {{ key: […] }}` under `requires` of `{name}`"),
            )
        })
    }

    pub(super) fn gather_consumers(&mut self) -> Consumers<'a> {
        let model = self.model;
        let mut admitting = IndexMap::<_, (_, Vec<usize>)>::new();
        for (index, operation) in model.operations.iter().enumerate() {
            let Some(channel) = operation.input.channel else { continue };
            for schema in &operation.input.schemas {
                admitting
                    .entry((channel, &*schema.name))
                    .or_insert((schema, Vec::new()))
                    .1
                    .push(index);
            }
        }
        let mut consumers = Consumers::new();
        for (message, (schema, indexes)) in admitting {
            let operations = || indexes.iter().map(|index| &model.operations[*index]);
            let mut key_fields = IndexMap::new();
            for operation in operations() {
                for name in operation.requires.idempotency.iter().flatten() {
                    key_fields.entry(schema.field(name)).or_insert(&*operation.name);
                }
            }
            let names = quoted(operations().map(|operation| &operation.name));
            let fact =
                format!("every consumer of `{}` is idempotent (proven): {names}", schema.name);
            let verdicts = indexes.iter().map(|index| self.collapses_duplicates(*index)).collect();
            let collapses_duplicates = self.claims.cite(verdicts, fact);
            consumers.insert(message, Audience { collapses_duplicates, key_fields });
        }
        consumers
    }

    /// That a message is sent once, thanks to `keyed`, or else is safe to send again.
    fn message(
        &mut self,
        attempts: &Attempts<'a>,
        message: &'a Message,
        keyed: Option<Claim>,
    ) -> Claim {
        let Message { channel, schema, with, place } = message;
        let name = &schema.name;
        let identified = match &schema.identity[..] {
            [] => self.claims.obstacle(
                &schema.place,
                format!("`{name}` has no `identity`, so a repeat looks like a new message"),
                "add the fields that identify one message, as in `identity: [body.event_id]`",
            ),
            fields => {
                self.claims.trusted(format!("one `{name}` is identified by {}", quoted(fields)))
            }
        };
        let mut parts = vec![identified, self.stable(attempts, with.iter().map(|(_, from)| from))];

        let audience = self.consumers.get(&(*channel, &**name)).cloned();
        let mut fields = audience.as_ref().map(|it| it.key_fields.clone()).unwrap_or_default();
        fields.extend(
            schema.identity.iter().map(|field| (field, &*self.model.channels[*channel].name)),
        );
        parts.extend(fields.into_iter().map(|(field, by)| self.given(with, field, by, place)));
        parts.push(match &audience {
            Some(audience) => audience.collapses_duplicates,
            None => self.claims.trusted(format!("nothing consumes `{name}`")),
        });
        let repeatable = self.claims.all(parts);
        if audience.is_none() {
            self.caveats.push(Caveat {
                operation: attempts.operation,
                code: "no-consumer",
                message: format!(
                    "a repeated `{name}` is safe only because no consumer is declared"
                ),
                help: "list its consumers' configs under `include`".into(),
                place: place.clone(),
                when: repeatable,
                unless: keyed,
            });
        }
        self.claims.either(keyed, repeatable)
    }

    fn external(
        &mut self,
        attempts: &Attempts,
        step: &Step,
        duplicates: Duplicates,
        identity: &Option<Derivation>,
    ) -> Claim {
        let name = &step.name;
        match duplicates {
            Duplicates::SideEffectFree => self.claims.trusted(format!("`{name}` has no side effect")),
            Duplicates::Identical => {
                let fact = format!("`{name}` takes effect once for each identity");
                let parts = [self.claims.trusted(fact), self.identity(attempts, step, identity)];
                self.claims.all(parts)
            }
            Duplicates::Harmful => self.claims.obstacle(
                &step.place.at("duplicates"),
                format!("a repeat of `{name}` is harmful"),
                format!(
                    "send it an idempotency key, and declare `duplicates: identical` with `identity: {}`",
                    list(attempts.key)
                ),
            ),
        }
    }

    fn warn_of_commit(
        &mut self,
        attempts: &Attempts<'a>,
        step: &Step,
        transaction: &Transaction,
        claims: &StepClaims,
        verdict: Claim,
    ) {
        let (operation, name, key) = (attempts.operation, &step.name, attempts.key);
        if let Some(commit_key) = &transaction.commit_key {
            let is_in = |component: &&Reference| {
                let same = |value: &Value| matches!(value, Value::Input(it) if operation.input.same(it, component));
                commit_key.values.iter().any(same)
            };
            let missing = quoted(key.iter().filter(|component| !is_in(component)));
            if !missing.is_empty() {
                self.caveats.push(Caveat {
                    operation,
                    code: "coarse-commit-key",
                    message: format!(
                        "two different invocations could share one commit of `{name}`"
                    ),
                    help: format!("add {missing} to its `commit_key`"),
                    place: commit_key.place.clone(),
                    when: TRUE,
                    unless: None,
                });
            }
        }
        if transaction.updates() {
            self.caveats.push(Caveat {
                operation,
                code: "blind-overwrite",
                message: format!("a late retry of `{name}` can undo a newer write"),
                help: format!("give it `commit_key: {}`", list(key)),
                place: step.place.clone(),
                when: verdict,
                unless: claims.keyed,
            });
        }
    }
}
