//! Clients that add one to a counter in each shard, by a read and then a write, through the real
//! key queues and tenures. A write may be held up on its way for longer than its fence lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::FutureExt;
use picket::ownership::{Reason, Work};
use picket::sidecar::{Keys, Turn};

use super::Flaw;
use super::gate::{Gate, Write};
use crate::ownership::world::{TTL, World};

/// How long a sidecar waits for a write's answer before its outcome is unknown.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

struct Invocation {
    id: u64,
    member: usize,
    work: Work,
    _turn: Turn,
    stage: Stage,
    due: Duration,
}

enum Stage {
    Reading,
    Writing { value: u64 },
    Waiting,
}

pub struct Traffic {
    pub gate: Gate,
    /// Writes that the gate turned away.
    pub refused: u64,
    flaw: Option<Flaw>,
    /// By member.
    keys: BTreeMap<usize, Keys>,
    invocations: Vec<Invocation>,
    on_the_wire: Vec<Write>,
    answered: BTreeSet<u64>,
    started: u64,
}

impl Traffic {
    pub fn new(shards: u32, flaw: Option<Flaw>) -> Self {
        Self {
            gate: Gate::new(shards, flaw),
            refused: 0,
            flaw,
            keys: BTreeMap::new(),
            invocations: Vec::new(),
            on_the_wire: Vec::new(),
            answered: BTreeSet::new(),
            started: 0,
        }
    }

    /// Offers a request to one member, which admits it if it holds the shard and the key is free.
    pub fn offer(&mut self, world: &mut World, member: usize) -> Option<()> {
        let shard = world.random.u32(..self.gate.counters.len() as u32);
        let host = &world.members[member];
        let tenure = host.tenures.get(&shard).filter(|_| host.frozen_until <= world.now)?;
        let keys = self.keys.entry(member).or_default();
        let _turn = keys.turn(&shard.to_be_bytes()).now_or_never()?.ok()?;
        let work = tenure.admit(host.clock(world.now))?;
        self.started += 1;
        let (id, stage, due) = (self.started, Stage::Reading, world.now);
        self.invocations.push(Invocation { id, member, work, _turn, stage, due });
        Some(())
    }

    pub fn advance(&mut self, world: &mut World) {
        let now = world.now;
        for write in self.on_the_wire.extract_if(.., |it| it.due <= now).collect::<Vec<_>>() {
            match self.gate.passes(world, write.shard, write.fence) {
                Some(true) => self.gate.forward(world, write),
                Some(false) => {
                    self.refused += 1;
                    self.answered.insert(write.invocation);
                }
                None => self.on_the_wire.push(write),
            }
        }
        self.answered.extend(self.gate.advance(world));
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
            Stage::Reading => match self.gate.passes(world, shard, fence) {
                Some(true) => {
                    let value = self.gate.counters[shard as usize] + 1;
                    invocation.stage = Stage::Writing { value };
                    invocation.due = world.now + usually_brief(world);
                }
                verdict => return verdict.is_none(),
            },
            Stage::Writing { value } => {
                let due = world.now + usually_brief(world);
                self.on_the_wire.push(Write {
                    invocation: invocation.id,
                    shard,
                    fence,
                    value,
                    due,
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
}

fn usually_brief(world: &mut World) -> Duration {
    match world.random.u8(..6) {
        0 => TTL.mul_f64(2.0 * world.random.f64()),
        _ => Duration::ZERO,
    }
}
