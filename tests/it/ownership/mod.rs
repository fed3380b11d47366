//! The lease protocol: exactly and at random in simulated time, and then on a real store.

mod crowds;
mod damage;
mod driver;
mod handoff;
mod leases;
mod log;
mod records;
mod status;
#[allow(dead_code, reason = "tests/simulation uses the rest")]
mod world;

use std::time::Duration;

use world::World;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A balanced world at rest, in which member 0 came first.
fn settled(members: usize, shards: u32) -> World {
    let mut world = World::new(1, shards);
    world.join();
    world.time_until(World::is_balanced);
    for _ in 1..members {
        world.join();
    }
    world.run(world::RENEW * 2 + ms(100));
    assert!(world.is_balanced());
    world
}

fn owns(member: usize) -> impl Fn(&World) -> bool {
    move |world| world.owner(0).is_some_and(|(owner, _)| owner == member)
}

/// Runs until the member's next renewal has been confirmed, and says when that was sent.
fn next_renewal(world: &mut World, member: usize) -> Duration {
    let deadline = world.members[member].session.as_ref().unwrap().deadline.clone();
    let before = deadline.get();
    world.time_until(|_| deadline.get() > before);
    world.now + (deadline.get() - world.members[member].clock(world.now)) - world::LIFETIME
}
