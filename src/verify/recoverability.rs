//! Recoverability: after any interruption the invocation still reaches the end of its program.

use super::claims::Claim;
use super::stability::Attempts;
use super::{Basis, Caveat, Prover};
use crate::config::model::{Action, Derivation, Step, Value};

impl Prover<'_> {
    pub(super) fn resumable(&mut self, attempts: &Attempts) -> Claim {
        let steps = attempts.operation.steps();
        let mut parts = Vec::new();
        for (step, claims) in steps.iter().zip(&attempts.steps) {
            // Once the last step has committed, nothing is left to resume.
            let is_last =
                step.next.iter().all(|next| matches!(steps[*next].action, Action::Complete));
            parts.extend(claims.retry_safe.filter(|_| !is_last));
            for Derivation { values, place } in uses(step) {
                for value in values {
                    if let Value::Output { step, output } = value {
                        let stable = attempts.steps[*step].binds[*output];
                        parts.push(self.claims.need(
                            stable,
                            place,
                            "a retry needs the same output here",
                        ));
                    }
                }
            }
        }
        self.claims.all(parts)
    }

    pub(super) fn guaranteed(&mut self, index: usize, resumable: Claim) -> (Basis, Claim) {
        let operation = &self.model.operations[index];
        let (name, input) = (&operation.name, operation.place.at("input"));
        let (basis, retried) = if operation.input.at_least_once {
            let fact = "the channel delivers a message again until it is handled";
            (Basis::RuntimeDependent, self.claims.trusted(fact))
        } else if let Some(caller) = self.retried_by[index] {
            (Basis::L0Only, self.claims.trusted(format!("`{}` repeats its request", caller.name)))
        } else {
            let driver = match operation.input.channel {
                Some(_) => "declare `delivery: at_least_once` on its input",
                None => "give a caller's `request` to it `retry: may_repeat`",
            };
            let help = format!("{driver}, or require only `level: resumable`");
            let text = format!("nothing retries `{name}`");
            (Basis::L0Only, self.claims.obstacle(&input.at("delivery"), text, help))
        };
        let claim = self.claims.all([resumable, retried]);
        if operation.requires.idempotency.is_none() {
            self.caveats.push(Caveat {
                operation,
                code: "retries-without-idempotency",
                message: format!("`{name}` is retried, and nothing says that a retry is safe"),
                help: "require `idempotency` too".into(),
                place: operation.place.at("requires").at("recoverability"),
                when: claim,
                unless: None,
            });
        }
        (basis, claim)
    }
}

/// What a transaction, an effect or a `return` is derived from. A decision is never an obstacle.
fn uses(step: &Step) -> Vec<&Derivation> {
    let mut uses: Vec<_> = match &step.action {
        Action::Transaction(it) => (it.commit_key.iter())
            .chain(it.writes.iter().flat_map(|write| &write.uses))
            .chain(it.outputs.iter().map(|(_, from)| from))
            .collect(),
        Action::Request { with, .. } => with.iter().map(|(_, from)| from).collect(),
        Action::External { identity, .. } => identity.iter().collect(),
        Action::Return(from) => vec![from],
        Action::Publish(_) | Action::Decision(_) | Action::Complete => Vec::new(),
    };
    uses.extend(step.messages().iter().flat_map(|message| &message.with).map(|(_, from)| from));
    uses
}
