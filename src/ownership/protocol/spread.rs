//! This member's part in each lease's plan: what to claim, and what to give to whom.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Protocol;
use super::plan::{self, Whose};
use super::seen::State;
use super::view::{Grant, ShardView};
use crate::clock::Moment;
use crate::ownership::Stance;
use crate::ownership::records::SessionId;
use crate::store::Kind;

#[derive(Default)]
pub struct Spread {
    /// Vacant shards that fall to this member, each with the version that was seen vacant.
    pub claims: Vec<(u32, u64)>,
    /// Its own shards that fall to others.
    pub gives: BTreeMap<u32, SessionId>,
    /// Who gets a shard that it gives up outside the plan.
    pub stand_in: Option<SessionId>,
    /// Shards that it has released, and that nobody has claimed yet.
    pub unclaimed: Vec<u32>,
    /// Since when it has been waiting for a change in the shards' records.
    pub unsettled_since: Option<Moment>,
    pub misses_records: bool,
    planned_at: Option<Moment>,
    /// When time alone will change the plan.
    stale_at: Option<Moment>,
    surplus_since: Option<Moment>,
    /// Candidates with vacant shards to claim: how many they hold, and since when.
    owing: BTreeMap<SessionId, (u32, Moment)>,
    /// Candidates that did not claim, and until when the plan leaves them out.
    passed_over: BTreeMap<SessionId, Moment>,
}

impl Spread {
    /// Has the plan made again before anything more is done on it.
    pub fn discard(&mut self) {
        self.planned_at = None;
    }

    fn goes_stale(&mut self, at: Moment) {
        self.stale_at = Some(self.stale_at.map_or(at, |earlier| earlier.min(at)));
    }
}

impl Protocol {
    pub(super) fn plan_spreads(&mut self) {
        for lease in 0..self.spreads.len() {
            let spread = &self.spreads[lease];
            // A plan takes time in step with the shards, so a burst of changes shares one.
            let gap = Duration::from_micros(2) * self.settings.leases[lease].shards;
            let due = spread.planned_at.is_none_or(|last| {
                self.view.leases[lease].changed && self.time.reached(last + gap)
            });
            if due || spread.stale_at.is_some_and(|at| self.time.reached(at)) {
                self.plan(lease);
            }
        }
    }

    fn plan(&mut self, lease: usize) {
        let now = self.time.now;
        let mut old = std::mem::take(&mut self.spreads[lease]);
        old.passed_over.retain(|_, until| *until > now);
        for (id, (held, since)) in &old.owing {
            let idle = self.view.sessions.get(id).filter(|session| session.shards == *held);
            if let Some(session) = idle.filter(|_| now >= *since + self.settings.patience()) {
                // By then it has expired, if it is dead.
                old.passed_over.insert(*id, now + session.ttl);
            }
        }
        let mut spread = Spread {
            planned_at: Some(now),
            stale_at: old.passed_over.values().min().copied(),
            passed_over: old.passed_over,
            unclaimed: old.unclaimed,
            ..Spread::default()
        };
        let (candidates, standings) = self.standings(lease, &spread.passed_over);
        let shards = self.classify(lease, &standings, &mut spread);
        for (shard, to) in plan::moves(&shards, candidates.len()) {
            let (to, view) = (candidates[to], self.view.shard((lease, shard)));
            let vacant = matches!(shards[shard as usize], Whose::Vacant | Whose::Reserved(_));
            if vacant || to == self.own.id {
                spread.unsettled_since = old.unsettled_since.or(Some(now));
            }
            if vacant && to == self.own.id {
                spread.claims.push((shard, view.seen.version));
            } else if vacant {
                let held = self.view.sessions[&to].shards;
                let unchanged = old.owing.get(&to).filter(|(before, _)| *before == held);
                let since = unchanged.map_or(now, |(_, since)| *since);
                spread.owing.insert(to, (held, since));
                spread.goes_stale(since + self.settings.patience());
            } else if view.holder() == Some(self.own.id) {
                spread.gives.insert(shard, to);
            }
        }
        let others = candidates.into_iter().filter(|id| *id != self.own.id);
        spread.stand_in = others.min_by_key(|id| self.view.sessions[id].shards);
        spread.surplus_since = (!spread.gives.is_empty()).then(|| old.surplus_since.unwrap_or(now));
        if let Some(at) = spread.stale_at {
            self.time.reached(at);
        }
        if spread.misses_records != old.misses_records {
            // The session has had its turn in this step, and must now tell the others.
            self.time.wake = now;
        }
        self.spreads[lease] = spread;
        self.view.leases[lease].changed = false;
    }

    /// The candidates in the order that all members share, and what each session's shards are.
    fn standings(
        &self,
        lease: usize,
        passed_over: &BTreeMap<SessionId, Moment>,
    ) -> (Vec<SessionId>, BTreeMap<SessionId, Whose>) {
        let name = &self.settings.leases[lease].name;
        let (mut candidates, mut standings) = (Vec::new(), BTreeMap::new());
        for (id, session) in &self.view.sessions {
            let (contends, keeps) = match session.live() {
                _ if *id == self.own.id && self.own.deadline().is_some() => {
                    (self.stances[lease] == Stance::Contend, self.stances[lease] == Stance::Keep)
                }
                // Its own earlier sessions will never claim or release anything again.
                Some((_, peer)) if peer.token == self.settings.token => (false, true),
                Some((record, _)) if !passed_over.contains_key(id) => {
                    (record.contends.contains(name), record.keeps.contains(name))
                }
                _ => (false, true),
            };
            match (session.dead, contends, keeps) {
                (true, ..) => _ = standings.insert(*id, Whose::Vacant),
                (_, true, _) => candidates.push(*id),
                (.., true) => {}
                _ => _ = standings.insert(*id, Whose::Leaving),
            }
        }
        // Each lease has an order of its own, so that one member does not lead them all.
        let salt = xxhash_rust::xxh64::xxh64(name.as_bytes(), 0);
        candidates.sort_by_key(|id| id.0 ^ salt);
        standings.extend(candidates.iter().enumerate().map(|(at, id)| (*id, Whose::Held(at))));
        (candidates, standings)
    }

    fn classify(
        &self,
        lease: usize,
        standings: &BTreeMap<SessionId, Whose>,
        spread: &mut Spread,
    ) -> Vec<Whose> {
        let view = &self.view.leases[lease];
        let is_new = view.shape.present().is_some_and(|shape| !shape.all_granted);
        let ttls = self.view.sessions.values().map(|session| session.ttl);
        let longest_ttl = ttls.fold(self.settings.ttl, Duration::max);
        let whose = |shard: &ShardView| match shard.seen.state {
            State::Present(Grant::To(holder) | Grant::Void(holder)) => {
                standings.get(&holder).copied().unwrap_or(Whose::Pinned)
            }
            State::Present(Grant::Released { successor }) => {
                match successor.and_then(|id| standings.get(&id)) {
                    Some(Whose::Held(candidate)) => Whose::Reserved(*candidate),
                    _ => Whose::Vacant,
                }
            }
            State::Absent if is_new && shard.seen.version == 0 => Whose::Vacant,
            // Its holder, whoever that was, may not have noticed yet.
            State::Absent if self.time.now < shard.seen.since + longest_ttl => {
                spread.goes_stale(shard.seen.since + longest_ttl);
                spread.misses_records = true;
                Whose::Pinned
            }
            State::Absent => Whose::Vacant,
            State::Unread | State::Unreadable => Whose::Pinned,
        };
        view.shards.iter().map(whose).collect()
    }

    /// Whether a surplus has lasted, and is borne out by a fresh list of the members. Several that
    /// join together then cost one round of moves, and one that is leaving is given nothing.
    pub(super) fn surplus_is_settled(&mut self, lease: usize) -> bool {
        let Some(since) = self.spreads[lease].surplus_since else { return false };
        let settled = since + self.settings.renew / 4;
        let fresh = self.polls.fresh_from(Kind::Session) >= Some(settled);
        if !fresh && self.time.reached(settled) {
            self.polls.hurry(Kind::Session);
        }
        fresh
    }
}
