//! Clients that add one to a counter in each shard, by a read and then a write, through the real
//! tenures. A write may be held up on its way for longer than its fence lasts.

use std::collections::BTreeSet;
use std::time::Duration;

use picket::fence::Fence;
use picket::ownership::{Reason, Work};

use super::Flaw;
use crate::ownership::world::{TTL, World};

/// How long a sidecar waits for a write's answer before its outcome is unknown.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The resource, behind a gate that knows only the fences that it has been shown.
#[derive(Clone, Default)]
struct Counter {
    value: u64,
    mark: Option<Fence>,
}

struct Invocation {
    id: u64,
    member: usize,
    work: Work,
    stage: Stage,
    due: Duration,
}

enum Stage {
    Reading,
    Writing { value: u64 },
    Waiting,
}

struct Write {
    invocation: u64,
    shard: u32,
    fence: Fence,
    value: u64,
    arrives: Duration,
}

pub struct Traffic {
    flaw: Option<Flaw>,
    counters: Vec<Counter>,
    invocations: Vec<Invocation>,
    on_the_wire: Vec<Write>,
    answered: BTreeSet<u64>,
    started: u64,
    pub applied: u64,
    pub refused: u64,
}

impl Traffic {
    pub fn new(shards: u32, flaw: Option<Flaw>) -> Self {
        Self {
            flaw,
            counters: vec![Counter::default(); shards as usize],
            invocations: Vec::new(),
            on_the_wire: Vec::new(),
            answered: BTreeSet::new(),
            started: 0,
            applied: 0,
            refused: 0,
        }
    }

    /// Offers a request to one member, which admits it if it holds the shard and the key is free.
    pub fn offer(&mut self, world: &mut World, member: usize) {
        let shard = world.random.u32(..self.counters.len() as u32);
        let busy = |it: &Invocation| it.member == member && it.work.tenure().shard == shard;
        let host = &world.members[member];
        if host.frozen_until > world.now || self.invocations.iter().any(busy) {
            return;
        }
        if let Some(work) = host.tenures.get(&shard).and_then(|it| it.admit(host.clock(world.now)))
        {
            self.started += 1;
            let (id, stage, due) = (self.started, Stage::Reading, world.now);
            self.invocations.push(Invocation { id, member, work, stage, due });
        }
    }

    pub fn advance(&mut self, world: &mut World) {
        let now = world.now;
        let arrived: Vec<_> = self.on_the_wire.extract_if(.., |it| it.arrives <= now).collect();
        arrived.into_iter().for_each(|write| self.apply(world, write));
        for mut invocation in std::mem::take(&mut self.invocations) {
            let frozen = world.members[invocation.member].frozen_until > now;
            if frozen || self.proceed(world, &mut invocation) {
                self.invocations.push(invocation);
            } else if invocation.work.tenure().is_closed() {
                world.poke(invocation.member);
            }
        }
    }

    /// False once the invocation is over.
    fn proceed(&mut self, world: &mut World, invocation: &mut Invocation) -> bool {
        if self.answered.remove(&invocation.id) {
            return false;
        }
        if world.now < invocation.due {
            return true;
        }
        let host = &world.members[invocation.member];
        let mut tenure = invocation.work.tenure();
        if self.flaw == Some(Flaw::WorkIsStampedWithTheNewestFence) {
            tenure = host.tenures.get(&tenure.shard).unwrap_or(tenure);
        }
        if tenure.check(host.clock(world.now)).is_err() {
            return false;
        }
        let (shard, fence) = (tenure.shard, tenure.fence);
        match invocation.stage {
            Stage::Reading if !self.passes_gate(shard, fence) => return false,
            Stage::Reading => {
                invocation.stage =
                    Stage::Writing { value: self.counters[shard as usize].value + 1 };
                invocation.due = world.now + usually_brief(world);
            }
            Stage::Writing { value } => {
                let arrives = world.now + usually_brief(world);
                self.on_the_wire.push(Write {
                    invocation: invocation.id,
                    shard,
                    fence,
                    value,
                    arrives,
                });
                (invocation.stage, invocation.due) = (Stage::Waiting, world.now + ANSWER_TIMEOUT);
            }
            Stage::Waiting => {
                if self.flaw != Some(Flaw::UnknownOutcomeKeepsTheFence) {
                    tenure.close(Reason::UnknownOutcome);
                }
                return false;
            }
        }
        true
    }

    fn passes_gate(&mut self, shard: u32, fence: Fence) -> bool {
        let mark = &mut self.counters[shard as usize].mark;
        *mark = (*mark).max(Some(fence));
        *mark == Some(fence) || self.flaw == Some(Flaw::NobodyEnforcesFences)
    }

    fn apply(&mut self, world: &mut World, write: Write) {
        self.answered.insert(write.invocation);
        if !self.passes_gate(write.shard, write.fence) {
            self.refused += 1;
            return;
        }
        self.applied += 1;
        let before = std::mem::replace(&mut self.counters[write.shard as usize].value, write.value);
        if write.value != before + 1 {
            let Write { shard, fence, value, .. } = write;
            world.violate(format!(
                "an update was lost: fence {fence} wrote {value} over {before} in shard {shard}"
            ));
        }
    }
}

fn usually_brief(world: &mut World) -> Duration {
    match world.random.u8(..6) {
        0 => TTL.mul_f64(2.0 * world.random.f64()),
        _ => Duration::ZERO,
    }
}
