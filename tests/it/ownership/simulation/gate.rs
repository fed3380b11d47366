//! A counter for each shard, behind the gate's real marks. The resource may be slow to apply a
//! write, its connection may break meanwhile, and the gate may crash.

use std::time::Duration;

use picket::clock::Moment;
use picket::fence::Fence;
use picket::gate::marks::{Mark, Verdict};
use picket::http::Outcome;
use picket::ownership::records::{self, Newest};

use super::Flaw;
use crate::ownership::world::{LEASE, World};

const MAX_REQUEST_TIME: Duration = Duration::from_secs(3);

pub struct Write {
    pub invocation: u64,
    pub shard: u32,
    pub fence: Fence,
    pub value: u64,
    /// When it reaches the gate, and after that when the resource applies it.
    pub due: Duration,
}

pub struct Gate {
    flaw: Option<Flaw>,
    marks: Vec<Mark>,
    pub counters: Vec<u64>,
    /// Writes that the resource is working on, and whether the gate still waits for each.
    working: Vec<(Write, bool)>,
    pub applied: u64,
}

fn clock(world: &World) -> Moment {
    Moment::default() + world.now
}

fn stored(world: &World, shard: u32) -> Option<Newest> {
    let record = world.store.records.get(&records::shard_name(LEASE, shard))?;
    Some(records::newest_fence(record, 0).unwrap())
}

impl Gate {
    pub fn new(shards: u32, flaw: Option<Flaw>) -> Self {
        let marks = vec![Mark::new(MAX_REQUEST_TIME); shards as usize];
        Self { flaw, marks, counters: vec![0; shards as usize], working: Vec::new(), applied: 0 }
    }

    /// Whether a request passes, or `None` while it must wait.
    pub fn passes(&mut self, world: &mut World, shard: u32, fence: Fence) -> Option<bool> {
        let mark = &mut self.marks[shard as usize];
        if mark.judge(fence, clock(world)) == Verdict::Unseen {
            stored(world, shard).map(|newest| mark.learn(newest));
        } else if world.random.bool() {
            stored(world, shard).map(|newest| mark.hint(newest));
        }
        match mark.judge(fence, clock(world)) {
            Verdict::Draining(_) if self.flaw != Some(Flaw::GateDoesNotDrain) => None,
            Verdict::Pass | Verdict::Draining(_) => Some(true),
            _ => Some(self.flaw == Some(Flaw::NobodyEnforcesFences)),
        }
    }

    /// Hands a write that has just passed to the resource.
    pub fn forward(&mut self, world: &mut World, mut write: Write) {
        if world.random.u8(..4) == 0 {
            write.due = world.now + MAX_REQUEST_TIME.mul_f64(world.random.f64());
        }
        let mark = &mut self.marks[write.shard as usize];
        let counted = mark.live() == Some(write.fence);
        let broken = world.random.u8(..12) == 0;
        if counted {
            mark.begin_write();
        }
        if counted && broken {
            mark.end_write(write.fence, Outcome::Unknown, clock(world));
        }
        self.working.push((write, counted && !broken));
    }

    /// Applies the writes that are due, and gives the invocations that get an answer.
    pub fn advance(&mut self, world: &mut World) -> Vec<u64> {
        let (now, mut answered) = (world.now, Vec::new());
        for (write, awaited) in self.working.extract_if(.., |(write, _)| write.due <= now) {
            let Write { invocation, shard, fence, value, .. } = write;
            self.applied += 1;
            let before = std::mem::replace(&mut self.counters[shard as usize], value);
            if value != before + 1 {
                world.violate(format!(
                    "an update was lost: fence {fence} wrote {value} over {before} in shard {shard}"
                ));
            }
            if awaited {
                self.marks[shard as usize].end_write(fence, Outcome::Answered, clock(world));
                answered.push(invocation);
            }
        }
        answered
    }

    /// The next gate knows only which shards had writes that might still land.
    pub fn crash(&mut self, world: &World) {
        self.marks.fill(Mark::new(MAX_REQUEST_TIME));
        for (write, awaited) in &mut self.working {
            *awaited = false;
            if self.flaw != Some(Flaw::GateForgetsWritesInACrash) {
                self.marks[write.shard as usize].inherit(clock(world) + MAX_REQUEST_TIME);
            }
        }
    }
}
