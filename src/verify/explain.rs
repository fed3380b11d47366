//! Reads a solved claim back as the premises of a proof, or as the obstacles to one.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::claims::{Claim, Meaning, Remark, Solution};
use super::{Caveat, Finding, Goal, Obstacle, Premise, Requirement, Verdict, Warning};
use crate::config::Diagnostic;

/// Limits that keep the report's size in line with the config's.
const MAX_OBSTACLES: usize = 100;
const MAX_CHAIN: usize = 10;

pub fn finding(goal: &Goal, solution: &Solution) -> Finding {
    let proven = solution.holds(goal.claim);
    Finding {
        operation: goal.operation.name.clone(),
        requirement: goal.requirement,
        verdict: if proven { Verdict::Proven } else { Verdict::Unproven },
        route: proven.then_some(goal.route),
        basis: proven.then_some(goal.basis),
        coinductive: solution.is_coinductive(goal.claim),
        premises: if proven { premises(goal.claim, solution) } else { Vec::new() },
        obstacles: if proven { Vec::new() } else { obstacles(goal, solution) },
        included: goal.operation.service != 0,
    }
}

pub fn warning(caveat: &Caveat) -> Warning {
    let Caveat { operation, code, message, help, place, .. } = caveat;
    Warning {
        operation: operation.name.clone(),
        code,
        message: message.clone(),
        at: place.position(),
        help: help.clone(),
        diagnostic: Diagnostic::warning(code, message).at(place, "").help(help),
    }
}

fn premises(proven: Claim, solution: &Solution) -> Vec<Premise> {
    let (mut premises, mut seen, mut stack) = (IndexSet::new(), HashSet::new(), vec![proven]);
    while let Some(claim) = stack.pop() {
        let node = solution.node(claim);
        let holding = node.parts.iter().copied().filter(|part| solution.holds(*part));
        match &node.meaning {
            _ if !seen.insert(claim) => {}
            Meaning::Premise(premise) => _ = premises.insert(premise),
            _ if node.any => {
                stack.extend(holding.min_by_key(|part| solution.is_coinductive(*part)))
            }
            _ => stack.extend(holding.rev()),
        }
    }
    premises.into_iter().cloned().collect()
}

/// The outermost and the innermost reason why a claim is needed.
type Needs<'a> = [Option<&'a Remark>; 2];

fn obstacles(goal: &Goal, solution: &Solution) -> Vec<Obstacle> {
    // Where the failure leaves this operation, or ends in it.
    let mut ends: Vec<(Claim, Needs)> = Vec::new();
    let (mut seen, mut stack) = (HashSet::new(), vec![(goal.claim, Needs::default())]);
    while ends.len() < MAX_OBSTACLES
        && let Some((claim, mut needs)) = stack.pop()
    {
        if !seen.insert(claim) {
            continue;
        }
        let node = solution.node(claim);
        match &node.meaning {
            Meaning::Obstacle(..) => ends.push((claim, needs)),
            Meaning::Verdict(_) if claim != goal.claim => ends.push((claim, needs)),
            meaning => {
                if let Meaning::Need(remark) = meaning {
                    needs[usize::from(needs[0].is_some())] = Some(remark);
                }
                let blamed = if node.any { &node.parts[..1] } else { &node.parts };
                let failing = blamed.iter().rev().filter(|part| !solution.holds(**part));
                stack.extend(failing.map(|part| (*part, needs)));
            }
        }
    }
    // On a cycle, an operation's own fault comes back to it through the others. Tell it once.
    ends.sort_by_key(|(claim, _)| matches!(solution.node(*claim).meaning, Meaning::Verdict(_)));
    let mut told = HashSet::new();
    let tell = |(end, needs)| {
        let Meaning::Obstacle(fact, help) = &solution.node(solution.failure(end)?.obstacle).meaning
        else {
            unreachable!("only an obstacle is false by itself");
        };
        let is_new = told.insert((fact.place.position(), &fact.text));
        is_new.then(|| obstacle(goal, fact, help, needs, chain(goal, end, solution)))
    };
    ends.into_iter().filter_map(tell).collect()
}

/// The operations through which the failure comes, from the goal's to the one at fault.
fn chain(goal: &Goal, end: Claim, solution: &Solution) -> Vec<String> {
    let name = |claim: Claim| match solution.node(claim).meaning {
        Meaning::Verdict(operation) => Some(operation.name.clone()),
        _ => None,
    };
    let way = std::iter::successors(Some(end), |claim| solution.failure(*claim)?.next);
    let mut chain = vec![goal.operation.name.clone()];
    chain.extend(way.take(MAX_CHAIN - 1).filter_map(name));
    if let Some(failure) = solution.failure(end).filter(|failure| failure.verdicts >= MAX_CHAIN - 1)
    {
        let skipped = failure.verdicts - (MAX_CHAIN - 1);
        chain.extend((skipped > 0).then(|| format!("({skipped} more)")));
        chain.extend(failure.last.and_then(name));
    }
    chain
}

fn obstacle(goal: &Goal, fact: &Remark, help: &str, needs: Needs, chain: Vec<String>) -> Obstacle {
    let Goal { operation, requirement, .. } = goal;
    let requires = operation.place.at("requires");
    let declared = match requirement {
        Requirement::ResultReplay => requires.at("idempotency").at("result"),
        other => requires.at(other.as_str()),
    };
    let title = format!("cannot prove the {requirement} of `{}`", operation.name);
    let mut diagnostic = match operation.service {
        0 => Diagnostic::error(title),
        _ => Diagnostic::warning("included", title),
    };
    diagnostic = diagnostic.at(&fact.place, &fact.text).at(&declared, "required here");
    for need in needs.into_iter().flatten() {
        diagnostic = diagnostic.at(&need.place, &need.text);
    }
    if chain.len() > 1 {
        diagnostic = diagnostic.note(format!("the proof goes through {}", chain.join(" -> ")));
    }
    Obstacle {
        fact: fact.text.clone(),
        at: fact.place.position(),
        chain,
        help: help.into(),
        diagnostic: diagnostic.help(help),
    }
}
