//! What goes wrong with members, their links to the store, the store's records and the gate.

use std::time::Duration;

use picket::ownership::records::parse_shard_name;
use picket::store::Kind;

use super::Flaw;
use super::story::{Story, any_member};
use super::tasks::{now, world};
use super::wire::up_to;
use crate::world::{Link, RENEW, TTL, World};

const MOST_MEMBERS: usize = 4;

impl Story {
    pub fn strike(&mut self) {
        let Some(member) = any_member() else { return self.join() };
        let (sidecar, span) = (self.sidecar(member), up_to(TTL + TTL / 2));
        let contention = sidecar.member.contention.clone();
        let link = |change: &dyn Fn(&mut Link)| world(|it| change(&mut it.members[member].link));
        match world(|world| world.random.u8(..25)) {
            0 | 1 if world(|world| world.running().count()) < MOST_MEMBERS => self.join(),
            2 => world(|world| world.crash(member)),
            3 => sidecar.host().spawn(async move {
                contention.drain().await;
                world(|world| world.stop(member));
            }),
            4 | 5 => world(|world| freeze(world, member, span)),
            6 => link(&|link| link.silent = true),
            7 => link(&|link| link.refusing = true),
            8 => link(&|link| link.watch_silent = true),
            9 => link(&|link| link.raises_fail = true),
            10 => link(&|link| link.call_delay = span / 4),
            11 => link(&|link| link.answer_delay = span / 4),
            12 => link(&|link| link.mishaps = 0.4),
            13 => world(|world| world.members.iter_mut().for_each(|it| it.link.mishaps = 0.15)),
            14 => sidecar.host().spawn(async move { contention.release(0).await }),
            15 => contention.update_all(|facts| facts.app_is_up = false),
            16 => world(delete_a_record),
            17 => world(|world| world.members[member].unix_ms = world.random.u64(..)),
            18 => {
                // Its answers come only just in time for a renewal or two, and then not at all.
                let slow = Link { watch_silent: true, answer_delay: RENEW / 2, ..Link::default() };
                link(&|link| *link = slow);
                let end = now() + RENEW * 2;
                while now() < end {
                    self.work();
                }
                link(&|link| link.silent = true);
            }
            19 => self.gate.crash_and_restart(),
            20 if !self.pods.is_empty() => self.restart_sidecar(member),
            _ => self.heal(member),
        }
    }
}

fn freeze(world: &mut World, member: usize, span: Duration) {
    world.freeze(member, span);
    if Flaw::ClockStopsWhileFrozen.is_in() {
        let start = &mut world.members[member].clock_start;
        *start = start.saturating_sub(span);
    }
}

fn delete_a_record(world: &mut World) {
    let kind = [Kind::Session, Kind::Shard, Kind::Shape][world.random.usize(..3)];
    let names: Vec<_> = world.store.of_kind(kind).map(|record| record.name.clone()).collect();
    let Some(name) = world.random.choice(names) else { return };
    match parse_shard_name(&name) {
        Some((_, shard)) => world.delete_shard_record(shard),
        None => world.store.remove(&name),
    }
}
