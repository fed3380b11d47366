//! Result replay: every attempt that returns gives the same variant and an equivalent payload.

use super::Prover;
use super::claims::Claim;
use super::stability::{Attempts, later};
use crate::config::model::Action;

impl Prover<'_> {
    pub(super) fn result_replay(&mut self, attempts: &Attempts) -> Claim {
        let steps = attempts.operation.steps();
        let returns = later(steps, |step| matches!(step.action, Action::Return(_)));
        let mut parts = Vec::new();
        for (step, later_return) in steps.iter().zip(returns) {
            match &step.action {
                Action::Decision(on) if later_return.is_some() => {
                    parts.push(self.decision_replays(attempts, step, on));
                }
                Action::Return(from) => {
                    let stable = self.stable(attempts, [from]);
                    parts.push(self.claims.need(
                        stable,
                        &step.place,
                        "this must be the same again",
                    ));
                }
                _ => {}
            }
        }
        self.claims.all(parts)
    }
}
