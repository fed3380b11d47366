//! What many members and many shards cost the store, and how long they take.

use std::time::Duration;

use super::world::{RENEW, TTL, World};
use super::{ms, next_renewal, settled};

fn records_read_in(world: &mut World, span: Duration) -> u64 {
    let before = world.store.load.records_read;
    world.run(span);
    world.store.load.records_read - before
}

#[test]
fn members_whose_watches_work_read_few_records_and_not_all_at_once() {
    let mut world = settled(40, 400);
    let reads: Vec<_> = (0..20).map(|_| records_read_in(&mut world, RENEW)).collect();
    let a_second = reads.iter().sum::<u64>() / (RENEW * 20).as_secs();
    assert!((500..1000).contains(&a_second), "{reads:?}");
    assert!(reads.iter().all(|records| *records < 40 * 400 / 4), "{reads:?}");
}

#[test]
fn members_whose_watches_fall_silent_poll_again_and_replace_a_crashed_one() {
    let mut world = settled(60, 120);
    world.members.iter_mut().for_each(|member| member.link.watch_silent = true);
    world.run(RENEW * 5 / 4);
    assert!(records_read_in(&mut world, RENEW) >= 60 * 60);
    world.crash(0);
    assert!(world.time_until(World::is_balanced) < TTL + RENEW * 3);
    assert!(world.members[1..].iter().all(|member| member.problem.is_none()));
}

#[test]
fn only_three_members_try_to_expire_a_crashed_one() {
    let mut world = settled(30, 60);
    let (sent, conflicts) = (next_renewal(&mut world, 0), world.store.load.conflicts);
    world.crash(0);
    world.time_until(World::is_balanced);
    assert!(world.now <= sent + TTL + ms(100));
    world.run(TTL + RENEW);
    assert_eq!((world.store.load.conflicts - conflicts, world.sessions_stored()), (2, 29));
}

#[test]
fn a_lone_survivor_does_not_wait_for_the_dead_to_expire_each_other() {
    let mut world = settled(12, 12);
    let sent = next_renewal(&mut world, 1);
    (1..12).for_each(|member| world.crash(member));
    world.time_until(World::is_balanced);
    assert!(world.now <= sent + TTL + ms(100));
}

#[test]
fn another_member_expires_a_session_if_the_first_in_line_fail_at_the_last_moment() {
    let mut world = settled(8, 8);
    let sent = next_renewal(&mut world, 0);
    world.crash(0);
    world.run(TTL - ms(100));
    let id = |member: &usize| world.members[*member].session.as_ref().unwrap().id.clone();
    let mut line: Vec<_> = (1..8).collect();
    line.sort_by_key(|member| (id(member) < id(&0), id(member)));
    line[..3].iter().for_each(|member| world.crash(*member));
    world.time_until(|world| world.store.records.values().any(|it| it.value.contains("expired")));
    assert!((world.now - sent).abs_diff(TTL + RENEW / 4) < ms(20));
}

#[test]
fn a_large_lease_moves_as_fast_as_the_store_answers_and_a_few_shards_at_a_time() {
    let mut world = settled(1, 4096);
    world.join();
    let started = world.now;
    while world.members[1].tenures.len() < 2048 {
        world.run(ms(1));
        assert!(world.members[0].tenures.len() + world.members[1].tenures.len() >= 4096 - 2 * 16);
    }
    // A release and a claim take 4 ms, for 16 shards at once.
    assert!(
        world.now - started < RENEW / 4 + ms(4) * 2048 / 16 + ms(200),
        "{:?}",
        world.now - started
    );
}
