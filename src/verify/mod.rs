//! Proves the declared requirements from the declared facts, with no I/O.
//!
//! One walk over each operation states its rules as [`claims`] that rest on one another. Solving
//! them once gives every verdict, and the same claims then explain it.

mod claims;
mod explain;
mod graph;
mod idempotency;
mod recoverability;
mod replay;
mod report;
mod serialization;
mod stability;
mod transfer;

use std::collections::HashMap;

pub use graph::mermaid;
pub use report::*;

use crate::config::Place;
use crate::config::model::{Action, Level, Model, Operation};
use claims::{Claim, Claims};
use stability::Attempts;

pub fn verify(model: &Model) -> Report {
    let mut prover = Prover::new(model);
    let goals: Vec<_> = (0..model.operations.len()).flat_map(|index| prover.goals(index)).collect();
    let solution = prover.claims.solve();
    let applies = |caveat: &&Caveat| {
        solution.holds(caveat.when) && !caveat.unless.is_some_and(|claim| solution.holds(claim))
    };
    Report {
        requirements: goals.iter().map(|goal| explain::finding(goal, &solution)).collect(),
        warnings: prover.caveats.iter().filter(applies).map(explain::warning).collect(),
    }
}

struct Prover<'a> {
    model: &'a Model,
    claims: Claims<'a>,
    /// For each operation, the verdicts that others may rest on, where it declares them.
    idempotent: Vec<Option<Claim>>,
    replays: Vec<Option<Claim>>,
    /// For each operation, one that sends it a request with `retry: may_repeat`.
    retried_by: Vec<Option<&'a Operation>>,
    consumers: idempotency::Consumers<'a>,
    /// By service and lease, whether its resources turn an old owner away.
    fenced: HashMap<(usize, usize), Claim>,
    caveats: Vec<Caveat<'a>>,
}

/// A declared requirement, and the argument that would prove it.
struct Goal<'a> {
    operation: &'a Operation,
    requirement: Requirement,
    route: ProofRoute,
    basis: Basis,
    claim: Claim,
}

/// A warning that applies if the claims turn out so.
struct Caveat<'a> {
    operation: &'a Operation,
    code: &'static str,
    message: String,
    help: String,
    place: Place,
    when: Claim,
    unless: Option<Claim>,
}

impl<'a> Prover<'a> {
    fn new(model: &'a Model) -> Self {
        let mut claims = Claims::new();
        let mut verdicts = |declares: fn(&Operation) -> bool| -> Vec<_> {
            model.operations.iter().map(|it| declares(it).then(|| claims.verdict(it))).collect()
        };
        let idempotent = verdicts(|operation| operation.requires.idempotency.is_some());
        let replays = verdicts(|operation| operation.requires.result_replay);
        let mut retried_by = vec![None; model.operations.len()];
        for caller in model.operations.iter().filter(|it| !it.input.schemas.is_empty()) {
            for step in caller.steps() {
                if let Action::Request { to, may_repeat: true, .. } = step.action {
                    retried_by[to].get_or_insert(caller);
                }
            }
        }
        let (consumers, fenced, caveats) = Default::default();
        let mut prover =
            Self { model, claims, idempotent, replays, retried_by, consumers, fenced, caveats };
        prover.consumers = prover.gather_consumers();
        prover
    }

    fn goals(&mut self, index: usize) -> Vec<Goal<'a>> {
        let operation = &self.model.operations[index];
        let requires = &operation.requires;
        let mut goals = Vec::new();
        goals.extend(requires.serialization.iter().map(|key| self.serialization(operation, key)));
        goals.extend(requires.ordering.iter().map(|key| self.ordering(operation, key)));

        let vacuous = operation.input.schemas.is_empty();
        let route = if vacuous { ProofRoute::Vacuous } else { ProofRoute::Steps };
        let goal = |requirement, basis, claim| Goal { operation, requirement, route, basis, claim };
        if let (Some(key), Some(verdict)) = (&requires.idempotency, self.idempotent[index]) {
            let attempts = self.attempts(operation, key);
            let legs = self.on_every_path(&attempts, |it| it.idempotency(&attempts, verdict));
            self.claims.rest(verdict, legs);
            goals.push(goal(Requirement::Idempotency, Basis::L0Only, verdict));
            if let Some(verdict) = self.replays[index] {
                let results = self.on_every_path(&attempts, |it| it.result_replay(&attempts));
                self.claims.rest(verdict, results);
                goals.push(goal(Requirement::ResultReplay, Basis::L0Only, verdict));
            }
        }
        if let Some((key, level)) = &requires.recoverability {
            let attempts = self.attempts(operation, key);
            let resumable = self.on_every_path(&attempts, |it| it.resumable(&attempts));
            let (basis, claim) = match level {
                Level::Resumable => (Basis::L0Only, resumable),
                Level::Guaranteed => self.guaranteed(index, resumable),
            };
            goals.push(goal(Requirement::Recoverability, basis, claim));
        }
        goals
    }

    /// What `rule` says of the steps, if any path is admitted and the steps are known.
    fn on_every_path(
        &mut self,
        attempts: &Attempts,
        rule: impl FnOnce(&mut Self) -> Claim,
    ) -> Claim {
        let operation = attempts.operation;
        if operation.input.schemas.is_empty() {
            return self.vacuous();
        }
        if operation.program.is_none() {
            let help = "describe what the handler does under `steps`";
            return self.claims.obstacle(
                &operation.place,
                format!("`{}` has no `steps`", operation.name),
                help,
            );
        }
        let parts =
            [self.claims.trusted("the steps describe all that the handler does"), rule(self)];
        self.claims.all(parts)
    }

    fn vacuous(&mut self) -> Claim {
        self.claims.trusted("the input admits no schema, so no invocation ever runs")
    }
}

/// `` `a`, `b` ``, and a count in place of very many.
fn quoted<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const MAX_NAMED: usize = 8;
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(MAX_NAMED).map(|item| format!("`{item}`")).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `[a, b]`, as it would be written in the config.
fn list<T: ToString>(items: &[T]) -> String {
    format!("[{}]", Vec::from_iter(items.iter().map(T::to_string)).join(", "))
}
