//! The real lease protocol at scale, in simulated time: how long it takes to balance, how many
//! shards move, and what the store must bear. The store answers in 2 ms and never queues, so the
//! times show the protocol's own round trips.
//!
//! `cargo bench --bench scale` runs the usual sizes, and `-- 1000x40960` any MEMBERSxSHARDS.

// The tests use more of the world than this does.
#[allow(dead_code)]
#[path = "../tests/it/ownership/world/mod.rs"]
mod world;

use std::time::{Duration, Instant};

use world::{RENEW, TTL, World};

const SIZES: [(usize, u32); 3] = [(100, 4096), (100, 40_960), (1000, 4096)];
const TICK: Duration = Duration::from_millis(10);
const REST: Duration = Duration::from_secs(120);

fn main() {
    let size = |arg: String| {
        let (members, shards) = arg.split_once('x')?;
        Some((members.parse().ok()?, shards.parse().ok()?))
    };
    let asked: Vec<_> = std::env::args().filter_map(size).collect();
    for &(members, shards) in if asked.is_empty() { &SIZES[..] } else { &asked } {
        measure(members, shards);
    }
}

fn measure(members: usize, shards: u32) {
    println!("\n{members} members, {shards} shards, ttl {TTL:?}\n");
    println!("| Event | Balanced after | Grants | Writes | Conflicts | Reads | Records read |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    let mut world = World::new(1, shards);
    world.watch_delay = Duration::from_millis(5);
    event(&mut world, "All start within a second", |world| {
        for _ in 0..members {
            world.join();
            world.run(Duration::from_secs(1) / members as u32);
        }
    });
    event(&mut world, "One joins", |world| _ = world.join());
    event(&mut world, "One stops", |world| world.stop(0));
    event(&mut world, "One crashes", |world| world.crash(1));

    world.run(TTL * 3);
    world.store.load = Default::default();
    let (grants, started) = (world.grants, Instant::now());
    world.run(REST);
    assert_eq!(world.grants, grants, "shards moved at rest");
    let (load, seconds) = (world.store.load, REST.as_secs_f64());
    let running = world.running().count() as f64;
    println!(
        "\nAt rest, each second: {:.1} writes ({running} members / renew = {:.1}), {:.1} reads of \
         {:.0} records. The protocol takes each member {:.4}% of a core, without I/O.",
        load.writes as f64 / seconds,
        running / RENEW.as_secs_f64(),
        load.reads as f64 / seconds,
        load.records_read as f64 / seconds,
        100.0 * started.elapsed().as_secs_f64() / seconds / running,
    );
}

/// Writes include the renewals of that time.
fn event(world: &mut World, name: &str, happen: impl FnOnce(&mut World)) {
    world.run(RENEW);
    world.store.load = Default::default();
    let (start, grants) = (world.now, world.grants);
    happen(world);
    world.run(TICK);
    while !world.is_balanced() {
        assert!(world.now - start < TTL * 100, "it never balanced");
        world.run(TICK);
    }
    let load = world.store.load;
    println!(
        "| {name} | {:.2?} | {} | {} | {} | {} | {} |",
        world.now - start,
        world.grants - grants,
        load.writes,
        load.conflicts,
        load.reads,
        load.records_read
    );
}
