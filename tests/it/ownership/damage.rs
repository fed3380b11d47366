//! Records that vanish, land late, disagree or come back from a backup.

use std::time::Duration;

use picket::ownership::protocol::Settings;
use picket::ownership::records::{self, SessionId};
use picket::ownership::{Reason, Stance};
use picket::store::Kind;

use super::world::{LEASE, RENEW, TTL, World, settings};
use super::{ms, owns, settled};

fn unowned(world: &World) -> bool {
    world.owner(0).is_none()
}

#[test]
fn a_vanished_shard_record_revokes_its_holder_and_costs_one_ttl() {
    let mut world = settled(2, 1);
    world.delete_shard_record(0);
    assert!(world.time_until(unowned) < ms(10));
    assert_eq!(world.members[0].losses, [Reason::RecordLost]);
    assert!(world.time_until(World::is_balanced).abs_diff(TTL) < ms(10));
}

#[test]
fn a_newcomer_waits_for_a_record_that_it_never_saw_and_alerts_a_holder_without_a_watch() {
    // So many shards that the holder would not list them again within a ttl.
    let mut world = settled(1, 4096);
    world.members[0].link.watch_silent = true;
    world.delete_shard_record(0);
    world.join();
    let revoked = world.time_until(unowned);
    assert!(revoked < RENEW + ms(100));
    assert!(revoked + world.time_until(|world| !unowned(world)) >= TTL);
}

#[test]
fn a_vanished_session_record_revokes_its_holder_and_costs_one_ttl() {
    let mut world = settled(2, 1);
    let id: SessionId = world.members[0].session.as_ref().unwrap().id.parse().unwrap();
    world.store.remove(&records::session_name(id));
    assert!(world.time_until(unowned) < ms(10));
    assert_eq!(world.members[0].losses, [Reason::RecordLost]);
    assert!(world.time_until(World::is_balanced).abs_diff(TTL) < ms(10));
}

#[test]
fn a_claim_that_lands_late_is_put_right() {
    for stance in [Stance::Contend, Stance::Keep] {
        let mut world = World::new(1, 1);
        world.join();
        world.set_stance(0, Stance::Keep);
        world.run(ms(100));
        world.members[0].link.call_delay = TTL;
        world.set_stance(0, Stance::Contend);
        world.run(ms(1));
        world.members[0].link.call_delay = Duration::ZERO;
        world.set_stance(0, Stance::Keep);
        world.run(TTL - ms(1));
        world.members[0].stance = stance;
        world.run(TTL);
        let record = &world.store.records[&records::shard_name(LEASE, 0)];
        let newest = records::newest_fence(record, 0).unwrap();
        assert_eq!(world.owner(0), (stance == Stance::Contend).then_some((0, newest.fence)));
        assert_eq!(newest.granted, stance == Stance::Contend);
    }
}

#[test]
fn a_session_that_was_opened_and_buried_unbeknown_to_its_member_is_not_opened_again() {
    let mut world = settled(1, 1);
    let late = world.join();
    world.members[late].link.watch_silent = true;
    world.time_until(|world| world.sessions_stored() == 2);
    let ids: Vec<_> = world.store.of_kind(Kind::Session).map(|it| it.name.id.clone()).collect();
    // It is frozen before it reads the answer, until the record has been removed.
    world.freeze(late, TTL * 3);
    world.time_until(|world| world.sessions_stored() == 1);
    world.time_until(|world| world.members[late].session.is_some());
    assert!(!ids.contains(&world.members[late].session.as_ref().unwrap().id));
}

#[test]
fn a_member_with_another_shape_refuses_to_start_and_leaves_no_trace() {
    let mut world = settled(1, 8);
    let odd = world.join_with(settings(4));
    world.run(ms(100));
    let fault = world.members[odd].fatal.as_ref().unwrap();
    assert!(fault.contains("8 shards") && fault.contains("new lease name"), "{fault}");
    assert_eq!((world.running().count(), world.sessions_stored()), (1, 1));
}

#[test]
fn a_shard_in_a_newer_format_is_left_alone() {
    let mut world = settled(1, 2);
    let version = world.store.put(&records::shard_name(LEASE, 0), r#"{"format":2}"#);
    world.run(TTL * 3);
    assert!(unowned(&world) && world.owner(1).is_some());
    assert!(world.members[0].problem.as_ref().unwrap().contains("upgrade picket"));
    assert_eq!(world.store.version_of(&records::shard_name(LEASE, 0)), Some(version));
}

/// A world whose store has gone back by `versions`, and the last fence that was used in it.
fn restored(versions: u64) -> (World, u64) {
    let mut world = settled(2, 1);
    let backup = world.store.clone();
    world.store.version += versions;
    world.members[0].tenures[&0].close(Reason::UnknownOutcome);
    world.poke(0);
    world.run(RENEW * 2);
    let used = world.owner(0).unwrap().1.get();
    (world.store.records, world.store.version) = (backup.records, backup.version);
    world.run(TTL * 2);
    (world, used)
}

#[test]
fn a_restored_store_gives_no_usable_fence_until_the_offset_is_raised() {
    let (mut world, used) = restored(1_000_000);
    assert!(unowned(&world));
    let problem = world.members.iter().find_map(|member| member.problem.clone()).unwrap();
    assert!(problem.contains(&format!("store.fence_offset to {used}")), "{problem}");

    // A member that never saw the old fences learns of them from the record.
    (0..2).for_each(|member| world.stop(member));
    let forgetful = world.join();
    world.run(TTL * 2);
    assert!(unowned(&world) && world.members[forgetful].problem.is_some());

    world.stop(forgetful);
    let mended = world.join_with(Settings { fence_offset: used, ..settings(1) });
    assert!(world.time_until(owns(mended)) < ms(50));
    assert_eq!(world.store.of_kind(Kind::Shard).count(), 1);
}

#[test]
fn members_recover_by_themselves_once_a_restored_store_has_caught_up() {
    let (mut world, used) = restored(40);
    assert!(unowned(&world));
    world.time_until(World::is_balanced);
    assert!(world.owner(0).unwrap().1.get() > used);
    assert!(world.members.iter().all(|member| member.problem.is_none()));
}
