//! What the rest of the program is told: who the members are, where shards are, and what is wrong.

use super::holds::Hold;
use super::view::Grant;
use super::{Output, Protocol};
use crate::ownership::Placement;

impl Protocol {
    pub(super) fn publish(&mut self) {
        self.publish_members();
        let mut touched = std::mem::take(&mut self.view.touched);
        touched.sort_unstable();
        touched.dedup();
        for slot @ (lease, shard) in touched {
            if !matches!(self.holds.get(&slot), Some(Hold::Serving { .. })) {
                let placement = self.remote(slot).unwrap_or_default();
                self.outputs.push(Output::Placed { lease, shard, placement });
            }
        }
        let problem = self.current_problem();
        if problem != self.problem {
            self.problem.clone_from(&problem);
            self.outputs.push(Output::Problem(problem));
        }
    }

    fn publish_members(&mut self) {
        let view = &mut self.view;
        let mut turned = std::mem::take(&mut view.turned);
        if turned.is_empty() {
            return;
        }
        let live = view.sessions.iter().filter_map(|(id, session)| Some((id, &session.live()?.1)));
        let members =
            live.filter(|(id, peer)| **id == self.own.id || peer.token != self.settings.token);
        self.outputs.push(Output::Members(members.map(|(_, peer)| peer.clone()).collect()));
        turned.retain(|id| view.sessions.get(id).is_some_and(|session| session.shards > 0));
        if turned.is_empty() {
            return;
        }
        for (index, lease) in view.leases.iter().enumerate() {
            let theirs = (0..)
                .zip(&lease.shards)
                .filter_map(|(at, shard)| turned.contains(&shard.holder()?).then_some((index, at)));
            view.touched.extend(theirs);
        }
    }

    /// Never this member itself, under whichever session.
    fn remote(&self, slot: (usize, u32)) -> Option<Placement> {
        let (holder, fence) = self.view.shard(slot).granted()?;
        let (_, peer) = self.view.sessions.get(&holder)?.live()?;
        (peer.token != self.settings.token).then(|| Placement::Remote { peer: peer.clone(), fence })
    }

    fn current_problem(&mut self) -> Option<String> {
        (self.store_went_back())
            .or_else(|| self.calls.problem(&mut self.time).map(str::to_owned))
            .or_else(|| self.view.unreadable.values().next().map(ToString::to_string))
    }

    fn store_went_back(&self) -> Option<String> {
        let shards = self.holds.keys().map(|slot| self.view.shard(*slot));
        let void = shards.filter(|shard| matches!(shard.seen.present(), Some(Grant::Void(_))));
        let highest = void.filter_map(|shard| shard.highest_fence()).max()?;
        Some(format!(
            "the store gives out fences no higher than {highest}, which has been seen before, so it \
             was restored or replaced; they are not used. Raise store.fence_offset to {highest} or \
             more on every member and gate"
        ))
    }
}
