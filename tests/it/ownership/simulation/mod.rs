//! Random faults against the real protocol, tenures, key queues and gate marks.
//! Each seed is one story: faults under
//! traffic, then calm, after which the shards must be spread evenly and stay where they are.
//!
//! `SIMULATION_SEEDS=0..1000000 cargo test --release --test it simulation` runs other seeds, and a
//! failure says how to replay it. A lone seed prints all that happens.

mod flaws;
mod gate;
mod traffic;

use std::ops::Range;
use std::time::Duration;

use flaws::Flaw;
use picket::ownership::protocol::Settings;
use picket::ownership::{Reason, Stance};
use picket::store::Kind;
use traffic::Traffic;

use super::ms;
use super::world::{CLEANUP, Link, RENEW, TTL, World, settings};

const SEEDS: Range<u64> = 0..2000;
const MOST_MEMBERS: usize = 4;
/// The default times allow for 14% either way.
const DRIFT_PPM: i64 = 100_000;

struct Story {
    world: World,
    traffic: Traffic,
    settings: Settings,
    flaw: Option<Flaw>,
}

impl Story {
    fn tell(seed: u64, flaw: Option<Flaw>) -> Self {
        let shards = [1, 1, 2, 3, 5, 8][seed as usize % 6];
        let mut world = World::new(seed, shards);
        world.trace = seeds() == (seed..seed + 1);
        flaw.inspect(|flaw| flaw.install(&mut world));
        let sql_leases = Vec::from_iter((world.random.u8(..4) == 0).then_some(0));
        let settings = Settings { sql_leases, ..settings(shards) };
        let mut story = Self { world, traffic: Traffic::new(shards, flaw), settings, flaw };
        story.join();
        story.join();
        while story.world.now < TTL * 4 {
            if story.world.random.u8(..6) == 0 {
                story.strike();
            }
            story.work();
        }
        story.calm_down();
        story
    }

    fn join(&mut self) {
        let member = self.world.join_with(self.settings.clone());
        self.world.members[member].drift = self.world.random.i64(-1..=1) * DRIFT_PPM;
    }

    fn work(&mut self) {
        for member in self.world.running().collect::<Vec<_>>() {
            self.traffic.offer(&mut self.world, member);
        }
        self.traffic.advance(&mut self.world);
        // Short spans let the next fault strike in the middle of a handoff.
        let most = [3, 30, 1000][self.world.random.usize(..3)];
        let span = ms(self.world.random.u64(..most));
        self.world.advance(span);
    }

    fn strike(&mut self) {
        let running: Vec<_> = self.world.running().collect();
        let world = &mut self.world;
        let Some(member) = world.random.choice(running.iter().copied()) else { return self.join() };
        let span = TTL.mul_f64(1.5 * world.random.f64());
        let link = &mut world.members[member].link;
        match world.random.u8(..24) {
            0 | 1 if running.len() < MOST_MEMBERS => self.join(),
            2 => world.crash(member),
            3 => world.stop(member),
            4 | 5 => self.freeze(member, span),
            6 => link.silent = true,
            7 => link.refusing = true,
            8 => link.watch_silent = true,
            9 => link.raises_fail = true,
            10 => link.call_delay = span / 4,
            11 => link.answer_delay = span / 4,
            12 => link.mishaps = 0.4,
            13 => running.iter().for_each(|member| world.members[*member].link.mishaps = 0.15),
            14 | 15 => {
                let withdraw = [Reason::Released, Reason::AppUnhealthy].map(Stance::Withdraw);
                let stance = [Stance::Keep, withdraw[0], withdraw[1]][world.random.usize(..3)];
                world.set_stance(member, stance);
            }
            16 => self.delete_a_record(),
            17 => world.members[member].unix_ms = world.random.u64(..),
            18 => self.fade_out(member),
            19 => self.traffic.gate.crash(world),
            _ => self.heal(member),
        }
    }

    /// Its answers come only just in time for a renewal or two, and then not at all.
    fn fade_out(&mut self, member: usize) {
        let slow = Link { watch_silent: true, answer_delay: RENEW / 2, ..Link::default() };
        self.world.members[member].link = slow;
        let end = self.world.now + RENEW * 2;
        while self.world.now < end {
            self.work();
        }
        self.world.members[member].link.silent = true;
    }

    fn freeze(&mut self, member: usize, span: Duration) {
        self.world.freeze(member, span);
        if self.flaw == Some(Flaw::ClockStopsWhileFrozen) {
            let start = &mut self.world.members[member].clock_start;
            *start = start.saturating_sub(span);
        }
    }

    fn delete_a_record(&mut self) {
        let world = &mut self.world;
        let kind = [Kind::Session, Kind::Shard, Kind::Shape][world.random.usize(..3)];
        let names: Vec<_> = world.store.of_kind(kind).map(|record| record.name.clone()).collect();
        let Some(name) = world.random.choice(names) else { return };
        match picket::ownership::records::parse_shard_name(&name) {
            Some((_, shard)) => world.delete_shard_record(shard),
            None => world.store.remove(&name),
        }
    }

    fn heal(&mut self, member: usize) {
        self.world.members[member].link = Link::default();
        self.world.set_stance(member, Stance::Contend);
    }

    fn calm_down(&mut self) {
        for member in self.world.running().collect::<Vec<_>>() {
            // A watch need never work again.
            let watch_silent = self.world.members[member].link.watch_silent;
            self.heal(member);
            self.world.members[member].link.watch_silent = watch_silent;
        }
        // One that is sure to be running, whichever of the others are stopping.
        self.join();
        // Freezes, messages and work from the time of faults last for up to two `ttl` more.
        let quiet = self.world.now + TTL * 2 + CLEANUP;
        let limit = quiet + TTL * 2;
        while self.world.now < quiet || !self.world.is_balanced() {
            if self.world.now > limit {
                return self.world.violate("the shards are still not balanced".into());
            }
            self.traffic.advance(&mut self.world);
            self.world.advance(RENEW / 4);
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return SEEDS };
    let ends = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    ends.expect("SIMULATION_SEEDS is FIRST..END, such as 0..1000")
}

#[test]
fn the_promises_hold_and_every_shard_is_owned_again_soon_after_the_faults_stop() {
    let threads = std::thread::available_parallelism().unwrap().get();
    let run = |thread| {
        seeds().skip(thread).step_by(threads).fold((0, 0), |(applied, refused), seed| {
            let story = Story::tell(seed, None);
            if let Some(violation) = story.world.violation {
                panic!("{violation}; replay with SIMULATION_SEEDS={seed}..{}", seed + 1);
            }
            (applied + story.traffic.gate.applied, refused + story.traffic.refused)
        })
    };
    let totals: Vec<_> = std::thread::scope(|scope| {
        let runs: Vec<_> = (0..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    let (applied, refused): (Vec<u64>, Vec<u64>) = totals.into_iter().unzip();
    let (applied, refused) = (applied.iter().sum::<u64>(), refused.iter().sum::<u64>());
    println!("{applied} writes were applied, and {refused} stale ones refused");
    let stories = seeds().count() as u64;
    assert!(stories < 100 || applied > stories && refused > stories / 10, "too tame to show much");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let [first, second] = [(); 2].map(|()| Story::tell(seed, None).world.store.log);
        assert_eq!(first, second);
    }
}

#[test]
fn each_deliberate_flaw_is_caught() {
    for (flaw, symptom) in Flaw::ALL {
        let caught = SEEDS.into_iter().find(|seed| {
            let violation = Story::tell(*seed, Some(flaw)).world.violation;
            violation.is_some_and(|violation| violation.contains(symptom))
        });
        println!("{flaw:?} is caught by seed {:?}", caught.unwrap_or_else(|| panic!("{flaw:?}")));
    }
}
