//! Claims that rest on all, or on any, of some others, and their greatest fixpoint.
//!
//! Solving strikes out each claim at most once and looks at each link once, so it takes time in
//! line with the number of claims, however they are tangled.

use super::{HeldBy, Premise};
use crate::config::Place;
use crate::config::model::Operation;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim(usize);

pub const TRUE: Claim = Claim(0);

pub struct Claims<'a>(Vec<Node<'a>>);

pub struct Node<'a> {
    /// Whether one part is enough. With no parts, such a claim is false and any other is true.
    pub any: bool,
    pub parts: Vec<Claim>,
    pub meaning: Meaning<'a>,
}

pub enum Meaning<'a> {
    Plain,
    /// A fact that holds. Where it has parts, it stands for their premises too.
    Premise(Premise),
    /// Why the parts are needed, to be shown if they fail.
    Need(Remark),
    /// A fact in the way, and the smallest change that would mend it.
    Obstacle(Remark, String),
    /// A requirement of this operation that others may rest on.
    Verdict(&'a Operation),
}

pub struct Remark {
    pub place: Place,
    pub text: String,
}

impl<'a> Claims<'a> {
    pub fn new() -> Self {
        Self(vec![Node { any: false, parts: Vec::new(), meaning: Meaning::Plain }])
    }

    fn add(&mut self, any: bool, parts: Vec<Claim>, meaning: Meaning<'a>) -> Claim {
        self.0.push(Node { any, parts, meaning });
        Claim(self.0.len() - 1)
    }

    pub fn all(&mut self, parts: impl IntoIterator<Item = Claim>) -> Claim {
        let mut parts: Vec<_> = parts.into_iter().filter(|part| *part != TRUE).collect();
        parts.dedup();
        match parts[..] {
            [] => TRUE,
            [only] => only,
            _ => self.add(false, parts, Meaning::Plain),
        }
    }

    /// The first alternative is the one that a proof prefers, and that a failure is blamed on.
    pub fn either(&mut self, first: Option<Claim>, second: Claim) -> Claim {
        first.map_or(second, |first| self.add(true, vec![first, second], Meaning::Plain))
    }

    pub fn premise(&mut self, held_by: HeldBy, fact: impl Into<String>) -> Claim {
        self.add(false, Vec::new(), Meaning::Premise(Premise { fact: fact.into(), held_by }))
    }

    pub fn trusted(&mut self, fact: impl Into<String>) -> Claim {
        self.premise(HeldBy::Trusted, fact)
    }

    /// Other verdicts, which a proof cites as one premise.
    pub fn cite(&mut self, verdicts: Vec<Claim>, fact: String) -> Claim {
        self.add(false, verdicts, Meaning::Premise(Premise { fact, held_by: HeldBy::Trusted }))
    }

    pub fn obstacle(
        &mut self,
        place: &Place,
        text: impl Into<String>,
        help: impl Into<String>,
    ) -> Claim {
        let remark = Remark { place: place.clone(), text: text.into() };
        self.add(true, Vec::new(), Meaning::Obstacle(remark, help.into()))
    }

    pub fn need(&mut self, claim: Claim, place: &Place, why: impl Into<String>) -> Claim {
        let remark = Remark { place: place.clone(), text: why.into() };
        self.add(false, vec![claim], Meaning::Need(remark))
    }

    /// A claim that can be used before [`Self::rest`] says what it rests on.
    pub fn verdict(&mut self, operation: &'a Operation) -> Claim {
        self.add(false, Vec::new(), Meaning::Verdict(operation))
    }

    pub fn rest(&mut self, verdict: Claim, on: Claim) {
        self.0[verdict.0].parts.push(on);
    }

    pub fn solve(&self) -> Solution<'_> {
        let mut users = vec![Vec::new(); self.0.len()];
        for (user, node) in self.0.iter().enumerate() {
            node.parts.iter().for_each(|part| users[part.0].push(user));
        }
        let mut failures = vec![None; self.0.len()];
        for (index, trigger) in self.settle(&users, false) {
            let node = &self.0[index];
            let cause = node.parts.first().filter(|_| node.any).map_or(trigger, |part| part.0);
            let root = Failure { obstacle: Claim(index), next: None, last: None, verdicts: 0 };
            let mut failure: Failure = failures[cause].unwrap_or(root);
            if let Meaning::Verdict(_) = self.0[cause].meaning {
                failure.next = Some(Claim(cause));
                failure.last = failure.last.or(failure.next);
                failure.verdicts += 1;
            }
            failures[index] = Some(failure);
        }
        let mut grounded = vec![false; self.0.len()];
        self.settle(&users, true).into_iter().for_each(|(index, _)| grounded[index] = true);
        Solution { nodes: &self.0, failures, grounded }
    }

    /// The claims that the leaves force to be `truth`, in the order found, each with the part
    /// that settled it. All that are not forced false make up the greatest fixpoint, and those
    /// that are forced true the least.
    fn settle(&self, users: &[Vec<usize>], truth: bool) -> Vec<(usize, usize)> {
        let needed = |node: &Node| if node.any == truth { 1 } else { node.parts.len() };
        let mut waiting: Vec<_> = self.0.iter().map(needed).collect();
        let leaves = (0..waiting.len()).filter(|index| waiting[*index] == 0);
        let mut settled: Vec<_> = leaves.map(|leaf| (leaf, leaf)).collect();
        let mut next = 0;
        while let Some(&(part, _)) = settled.get(next) {
            for &user in &users[part] {
                if waiting[user] == 1 {
                    settled.push((user, part));
                }
                waiting[user] = waiting[user].saturating_sub(1);
            }
            next += 1;
        }
        settled
    }
}

pub struct Solution<'a> {
    nodes: &'a [Node<'a>],
    failures: Vec<Option<Failure>>,
    grounded: Vec<bool>,
}

/// The way from a false claim to the obstacle that struck it out.
#[derive(Clone, Copy)]
pub struct Failure {
    pub obstacle: Claim,
    /// The first and the last verdict on the way, and how many there are.
    pub next: Option<Claim>,
    pub last: Option<Claim>,
    pub verdicts: usize,
}

impl Solution<'_> {
    pub fn node(&self, claim: Claim) -> &Node<'_> {
        &self.nodes[claim.0]
    }

    pub fn failure(&self, claim: Claim) -> Option<Failure> {
        self.failures[claim.0]
    }

    pub fn holds(&self, claim: Claim) -> bool {
        self.failure(claim).is_none()
    }

    /// Whether it holds only because some verdicts vouch for one another in a cycle.
    pub fn is_coinductive(&self, claim: Claim) -> bool {
        self.holds(claim) && !self.grounded[claim.0]
    }
}
