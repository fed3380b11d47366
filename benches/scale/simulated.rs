//! The real protocol in simulated time. The store answers in 2 ms and never queues, so the times
//! show the protocol's own round trips.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::world::{RENEW, TTL, World};

pub const HEAD: &str = "\
| Members | Shards | All start | One joins (moves) | One crashes (conflicts) | Writes a second | \
Watch events a second | Records read a second | A member's CPU |
| --: | --: | --: | --: | --: | --: | --: | --: | --: |\n";
const TICK: Duration = Duration::from_millis(10);
/// In members times seconds, since each member's lists are the rarer the more members there are.
const REST: Duration = Duration::from_secs(30_000);

pub fn row(members: usize, shards: u32) -> String {
    let mut world = World::new(1, shards);
    world.watch_delay = Duration::from_millis(5);
    let (start, _) = balance(&mut world, |world| {
        for _ in 0..members {
            world.join();
            world.run(Duration::from_secs(1) / members as u32);
        }
    });
    let (join, moves) = balance(&mut world, |world| _ = world.join());
    let (crash, _) = balance(&mut world, |world| world.crash(0));
    let conflicts = world.store.load.conflicts;

    world.run(TTL + RENEW);
    world.store.load = Default::default();
    let (rest, grants, cpu) = (REST / members as u32, world.grants, cpu_seconds());
    world.run(rest);
    assert_eq!(world.grants, grants, "shards moved at rest");
    let (load, seconds) = (world.store.load, rest.as_secs_f64());
    let writes = load.writes as f64 / seconds;
    format!(
        "| {members} | {shards} | {start:.2} s | {join:.2} s ({moves}) | {crash:.1} s ({conflicts}) \
         | {writes:.0} | {:.0} | {:.0} | {:.3}% |\n",
        writes * members as f64,
        load.records_read as f64 / seconds,
        100.0 * (cpu_seconds() - cpu) / REST.as_secs_f64(),
    )
}

/// The seconds and the grants from the start of `happen` to an even spread.
fn balance(world: &mut World, happen: impl FnOnce(&mut World)) -> (f64, u64) {
    world.run(RENEW);
    world.store.load = Default::default();
    let (start, grants) = (world.now, world.grants);
    happen(world);
    world.run(TICK);
    while !world.is_balanced() {
        assert!(world.now - start < TTL * 100, "it never balanced");
        world.run(TICK);
    }
    let (took, grants) = (world.now - start, world.grants - grants);
    eprintln!("  {took:.2?}, {grants} grants, {:?}", world.store.load);
    (took.as_secs_f64(), grants)
}

fn cpu_seconds() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap().as_secs_f64()
}
