//! The shards that this session has a hand in, from the claim to the release.

use std::sync::Arc;

use super::calls::{Ask, Lane};
use super::view::{Grant, Key};
use super::{Output, Protocol};
use crate::clock::Moment;
use crate::fence::{Fence, shard_name};
use crate::ownership::records::{self, ShardRecord};
use crate::ownership::{Reason, Stance, Tenure};
use crate::store::Version;

/// A rebalance takes at most this many of a member's shards out of service, so each waits briefly.
const MOVES_AT_ONCE: usize = 16;
/// The same for a member that is leaving, which is in more of a hurry.
const WITHDRAWN_AT_ONCE: usize = 64;

/// A lease and a shard.
type Slot = (usize, u32);

pub enum Hold {
    /// The record may name this session, under a fence that it does not serve.
    Unserved {
        why: Option<Reason>,
    },
    /// A claim or a release is on its way.
    Writing {
        call: u64,
        why: Option<Reason>,
    },
    /// The grant is confirmed, and not yet in use. `raising` is the last call to raise its marks.
    Won {
        version: Version,
        raising: Option<(u64, Moment)>,
        raised: bool,
    },
    Serving {
        version: Version,
        tenure: Arc<Tenure>,
        closed_at: Option<Moment>,
    },
}

impl Protocol {
    pub(super) fn tend_holds(&mut self) {
        if self.own.deadline().is_none() {
            return;
        }
        self.follow_moves();
        for lease in 0..self.spreads.len() {
            let stance = self.stances[lease];
            match stance {
                Stance::Contend if self.surplus_is_settled(lease) => self.shed(lease),
                Stance::Withdraw(reason) => self.withdraw(lease, reason),
                _ => {}
            }
        }
        let mut holds = std::mem::take(&mut self.holds);
        holds.retain(|slot, hold| self.tend(*slot, hold));
        self.holds = holds;
        for lease in 0..self.spreads.len() {
            self.claim(lease);
        }
    }

    /// Takes each step of a handoff at once, since a large lease is planned only now and then.
    fn follow_moves(&mut self) {
        let meant_for_us = Grant::Released { successor: Some(self.own.id) };
        for &slot @ (lease, shard) in &self.view.touched {
            let view = self.view.shard(slot);
            // A swap that timed out may land at any time.
            if view.holder() == Some(self.own.id) {
                self.holds.entry(slot).or_insert(Hold::Unserved { why: None });
            }
            if view.seen.present() == Some(&meant_for_us) && self.stances[lease] == Stance::Contend
            {
                self.spreads[lease].claims.push((shard, view.seen.version));
            }
        }
        for (lease, spread) in self.spreads.iter_mut().enumerate() {
            let has_takers = spread.stand_in.is_some();
            spread
                .unclaimed
                .retain(|shard| has_takers && self.view.shard((lease, *shard)).is_released());
        }
    }

    fn claim(&mut self, lease: usize) {
        for at in 0..self.spreads[lease].claims.len() {
            if !self.calls.has_room(Lane::Shard, &mut self.time) {
                return;
            }
            let (shard, version) = self.spreads[lease].claims[at];
            let slot = (lease, shard);
            if self.view.shard(slot).seen.version == version
                && !self.holds.contains_key(&slot)
                && self.may_write(Lane::Shard, Key::Shard(lease, shard))
            {
                let call = self.write_shard(slot, self.grant());
                self.holds.insert(slot, Hold::Writing { call, why: None });
            }
        }
    }

    fn shed(&mut self, lease: usize) {
        let spread = &self.spreads[lease];
        let holds = spread.gives.keys().filter_map(|shard| self.holds.get(&(lease, *shard)));
        for hold in holds.take(MOVES_AT_ONCE.saturating_sub(spread.unclaimed.len())) {
            if let Hold::Serving { tenure, .. } = hold {
                tenure.close(Reason::Rebalanced);
            }
        }
    }

    /// Shards go on serving until it is nearly their turn to be released, for half a `ttl` at most.
    fn withdraw(&mut self, lease: usize, reason: Reason) {
        let holds = self.holds.range((lease, 0)..(lease + 1, 0));
        let tenures = holds.clone().filter_map(|(_, hold)| match hold {
            Hold::Serving { tenure, .. } => Some(tenure),
            _ => None,
        });
        if reason == Reason::AppUnhealthy {
            return tenures.for_each(|tenure| tenure.end(reason));
        }
        let on_their_way =
            holds.count() - tenures.clone().count() + self.spreads[lease].unclaimed.len();
        let room = match self.time.reached(self.stances_since[lease] + self.settings.ttl / 2) {
            true => usize::MAX,
            false => WITHDRAWN_AT_ONCE.saturating_sub(on_their_way),
        };
        tenures.take(room).for_each(|tenure| tenure.close(reason));
    }

    /// Takes a hold as far as it can go now, and says whether it remains.
    fn tend(&mut self, slot: Slot, hold: &mut Hold) -> bool {
        if let Hold::Writing { call, why } = *hold
            && !self.calls.is_pending(call)
        {
            *hold = Hold::Unserved { why };
        }
        if let Hold::Won { .. } = hold {
            self.begin_tenure(slot, hold);
        }
        if let Hold::Serving { version, tenure, closed_at } = hold
            && let Some(reason) = self.watch_tenure(slot, *version, tenure, closed_at)
        {
            *hold = Hold::Unserved { why: Some(reason) };
        }
        match *hold {
            Hold::Unserved { why } => self.put_right(slot, why, hold),
            _ => true,
        }
    }

    /// The fence of this session's grant at `version`, if that grant stands.
    fn standing_fence(&self, slot: Slot, version: Version) -> Option<Fence> {
        let shard = self.view.shard(slot);
        let (holder, fence) = shard.granted()?;
        (holder == self.own.id && shard.seen.version == version).then_some(fence)
    }

    fn begin_tenure(&mut self, slot @ (lease, shard): Slot, hold: &mut Hold) {
        let Hold::Won { version, raising, raised } = hold else { return };
        let fence = self.standing_fence(slot, *version);
        let (Some(fence), Some(deadline), Stance::Contend) =
            (fence, self.own.deadline(), self.stances[lease])
        else {
            *hold = Hold::Unserved { why: None };
            return;
        };
        if *raised {
            let name = shard_name(&self.settings.service, &self.settings.leases[lease].name, shard);
            let header = name.try_into().expect("the config's names suit a header");
            let tenure = Arc::new(Tenure::new(shard, header, fence, deadline.clone()));
            self.outputs.push(Output::Gained { lease, tenure: tenure.clone() });
            *hold = Hold::Serving { version: *version, tenure, closed_at: None };
            return;
        }
        // A shard whose mark cannot be raised waits its turn, so that the others get theirs.
        let due = raising.is_none_or(|(call, sent)| {
            !self.calls.is_pending(call) && self.time.reached(sent + self.settings.renew / 2)
        });
        if due && self.calls.has_room(Lane::Raise, &mut self.time) {
            let call = self.send(Lane::Raise, Ask::Raise { lease, shard, fence });
            *raising = Some((call, self.time.now));
        }
    }

    /// Ends the tenure if its time has come, and then says why.
    fn watch_tenure(
        &mut self,
        slot @ (lease, _): Slot,
        version: Version,
        tenure: &Arc<Tenure>,
        closed_at: &mut Option<Moment>,
    ) -> Option<Reason> {
        if self.standing_fence(slot, version).is_none() {
            tenure.end(Reason::RecordLost);
        }
        let closed = tenure.close_reason()?;
        let mut drain = None;
        if tenure.end_reason().is_none() {
            let since = *closed_at.get_or_insert(self.time.now);
            let cleanup = self.settings.leases[lease].budget.cleanup;
            if !tenure.is_drained() && !self.time.reached(since + cleanup) {
                return None;
            }
            drain = Some(self.time.now - since);
        }
        let reason = self.end_tenure(slot, tenure, closed, drain);
        if reason == Reason::Expired {
            // The data path met the deadline during this step, and the next ends the session.
            self.time.wake = self.time.now;
        }
        Some(reason)
    }

    fn end_tenure(
        &mut self,
        slot @ (lease, _): Slot,
        tenure: &Arc<Tenure>,
        reason: Reason,
        drain: Option<std::time::Duration>,
    ) -> Reason {
        tenure.end(reason);
        let reason = tenure.end_reason().unwrap_or(reason);
        self.outputs.push(Output::Lost { lease, tenure: tenure.clone(), reason, drain });
        self.view.touched.push(slot);
        reason
    }

    /// Has the shard granted afresh, or releases it. False once the record names another.
    fn put_right(
        &mut self,
        slot @ (lease, shard): Slot,
        why: Option<Reason>,
        hold: &mut Hold,
    ) -> bool {
        let key = Key::Shard(lease, shard);
        let view = self.view.shard(slot);
        if view.holder() != Some(self.own.id) {
            return self.view.doubts.contains_key(&key);
        }
        let spread = &self.spreads[lease];
        let planned = spread.gives.get(&shard).copied();
        let keep = self.stances[lease] == Stance::Contend
            && match why {
                Some(Reason::UnknownOutcome) => true,
                None | Some(Reason::RecordLost | Reason::Rebalanced) => planned.is_none(),
                Some(_) => false,
            };
        // After a void grant the store's versions need time to catch up.
        let resting = keep
            && view.granted().is_none()
            && !self.time.reached(view.seen.since + self.settings.renew / 2);
        let successor = planned.or(spread.stand_in);
        if !resting && why != Some(Reason::Expired) && self.may_write(Lane::Shard, key) {
            let release = ShardRecord { successor, ..ShardRecord::default() };
            let call = self.write_shard(slot, if keep { self.grant() } else { release });
            *hold = Hold::Writing { call, why };
        }
        true
    }

    fn grant(&self) -> ShardRecord {
        ShardRecord {
            session: Some(self.own.id),
            member: Some(self.settings.member.clone()),
            holder_ttl_ms: self.settings.ttl_ms(),
            ..ShardRecord::default()
        }
    }

    fn write_shard(&mut self, slot @ (lease, shard): Slot, body: ShardRecord) -> u64 {
        let view = self.view.shard(slot);
        let body = ShardRecord { after: view.highest_fence(), since_ms: self.time.unix_ms, ..body };
        let (expected, value) = (view.seen.expected(), records::encode(&body));
        self.send(Lane::Shard, Ask::Swap { key: Key::Shard(lease, shard), expected, value })
    }

    /// A release passes through [`Hold::Won`] too, and is dropped there as no standing grant.
    pub(super) fn shard_written(&mut self, slot: Slot, call: u64, version: Version) {
        if let Some(hold) = self.holds.get_mut(&slot)
            && matches!(hold, Hold::Writing { call: its, .. } if *its == call)
        {
            let raised = !self.settings.sql_leases.contains(&slot.0);
            *hold = Hold::Won { version, raising: None, raised };
            if self.view.shard(slot).is_released() {
                self.spreads[slot.0].unclaimed.push(slot.1);
            }
        }
    }

    pub(super) fn mark_raised(&mut self, slot: Slot, call: u64) {
        if let Some(Hold::Won { raising: Some((its, _)), raised, .. }) = self.holds.get_mut(&slot) {
            *raised |= *its == call;
        }
    }

    pub(super) fn drop_holds(&mut self, reason: Reason) {
        for (slot, hold) in std::mem::take(&mut self.holds) {
            if let Hold::Serving { tenure, .. } = hold {
                self.end_tenure(slot, &tenure, reason, None);
            }
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        self.holds.values().any(|hold| matches!(hold, Hold::Serving { .. }))
    }

    pub(super) fn a_tenure_expired(&self) -> bool {
        self.holds.values().any(|hold| match hold {
            Hold::Serving { tenure, .. } => tenure.end_reason() == Some(Reason::Expired),
            Hold::Unserved { why } => *why == Some(Reason::Expired),
            _ => false,
        })
    }
}
