//! A counter for each key. The resource knows nothing of fences, and only checks what it is sent.

use std::collections::BTreeMap;
use std::time::Duration;

use picket::fence::Fence;

use super::tasks::world;

pub const MAX_REQUEST_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub key: u8,
    /// `None` is a read.
    pub write: Option<u64>,
}

#[derive(Default)]
pub struct Resource {
    pub may_lose_updates: bool,
    /// The writes, and when each was applied.
    pub history: Vec<(Duration, Access)>,
    counters: BTreeMap<u8, u64>,
    /// By shard.
    highest_served: BTreeMap<u32, Fence>,
}

impl Resource {
    pub fn serve(&mut self, shard: u32, fence: Fence, access: Access) -> u64 {
        let highest = self.highest_served.entry(shard).or_insert(fence);
        *highest = fence.max(*highest);
        let counter = self.counters.entry(access.key).or_default();
        world(|world| {
            if world.trace {
                println!("{:?} resource: {access:?} under fence {fence}", world.now);
            }
            let Some(value) = access.write else { return };
            if fence < *highest {
                world.violate(format!("the resource went back from fence {highest} to {fence}"));
            } else if value != *counter + 1 && !self.may_lose_updates {
                world.violate(format!("an update was lost: {access:?} was put over {counter}"));
            }
            *counter = value;
            self.history.push((world.now, access));
        });
        *counter
    }

    pub fn was_written_since(&self, key: u8, since: Duration) -> bool {
        let mut latest = self.history.iter().rev().take_while(|(at, _)| *at >= since);
        latest.any(|(_, access)| access.key == key)
    }
}
