//! Spreading shards, handing them on, and what a member's stance allows.

use picket::ownership::{Reason, Stance, Work};

use super::world::{CLEANUP, LIFETIME, RENEW, TTL, World};
use super::{ms, owns, settled};

fn start_work(world: &World, member: usize) -> Work {
    let member = &world.members[member];
    member.tenures[&0].admit(member.clock(world.now)).unwrap()
}

#[test]
fn a_leader_is_never_displaced_by_newcomers() {
    let mut world = settled(10, 1);
    world.run(TTL * 4);
    assert!(owns(0)(&world));
    assert_eq!(world.grants, 1);
}

#[test]
fn a_join_and_a_leave_each_move_only_one_members_share() {
    let mut world = settled(4, 200);
    let (grants, conflicts) = (world.grants, world.store.load.conflicts);
    world.join();
    assert!(world.time_until(World::is_balanced) < RENEW / 2);
    world.run(TTL);
    assert_eq!(world.grants - grants, 40);
    world.stop(1);
    world.run(TTL);
    assert!(world.is_balanced());
    assert_eq!(world.grants - grants, 80);
    assert_eq!((world.store.load.conflicts, world.sessions_stored()), (conflicts, 4));
}

#[test]
fn a_release_is_taken_up_in_two_round_trips() {
    let mut world = settled(3, 1);
    world.set_stance(0, Stance::Withdraw(Reason::Released));
    assert!(world.time_until(|world| owns(1)(world) || owns(2)(world)) <= ms(5));
    assert_eq!(world.members[0].losses, [Reason::Released]);
    world.run(ms(1));
    assert_eq!(world.members[0].remote_fence(0), world.owner(0).map(|(_, fence)| fence));
}

#[test]
fn a_handoff_waits_for_live_work_and_no_longer() {
    let mut world = settled(2, 1);
    let work = start_work(&world, 0);
    world.stop(0);
    world.run(CLEANUP - ms(100));
    assert!(owns(0)(&world) && work.tenure().is_closed());
    drop(work);
    world.poke(0);
    assert!(world.time_until(owns(1)) <= ms(5));
    world.run(ms(10));
    assert_eq!((world.running().count(), world.sessions_stored()), (1, 1));
}

#[test]
fn work_that_outlasts_cleanup_is_cut_off() {
    let mut world = settled(2, 1);
    let work = start_work(&world, 0);
    world.stop(0);
    assert_eq!(world.time_until(|_| work.tenure().end_reason().is_some()), CLEANUP);
    assert!(world.time_until(owns(1)) <= ms(5));
}

#[test]
fn a_member_that_leaves_keeps_most_shards_in_service_while_it_hands_them_on() {
    let mut world = settled(2, 600);
    world.stop(0);
    while world.members[1].tenures.len() < 600 {
        world.run(ms(1));
        let tenures = world.members.iter().flat_map(|member| member.tenures.values());
        assert!(tenures.filter(|tenure| !tenure.is_closed()).count() >= 500);
    }
}

#[test]
fn a_slow_store_cannot_keep_a_leaving_member_in_service_for_over_half_a_ttl() {
    let mut world = settled(1, 400);
    world.members[0].link.answer_delay = ms(1000);
    world.set_stance(0, Stance::Withdraw(Reason::Released));
    assert_eq!(world.time_until(|world| world.members[0].tenures.is_empty()), TTL / 2);
}

/// A drain's wait and a pod's grace period count on this bound.
#[test]
fn a_stop_with_work_on_every_shard_ends_within_half_a_ttl_and_cleanup() {
    let mut world = settled(2, 400);
    let member = &world.members[0];
    let admit = member.tenures.values().map(|tenure| tenure.admit(member.clock(world.now)));
    let _work: Vec<_> = admit.map(Option::unwrap).collect();
    world.stop(0);
    let took = world.time_until(|world| world.members[1].tenures.len() == 400);
    assert!((TTL / 2 + CLEANUP..TTL / 2 + CLEANUP + RENEW).contains(&took), "{took:?}");
    world.run(RENEW);
    assert_eq!((world.running().count(), world.sessions_stored()), (1, 1));
}

#[test]
fn stopping_ends_although_the_store_is_frozen() {
    let mut world = settled(1, 64);
    world.members[0].link.silent = true;
    world.stop(0);
    assert_eq!(world.time_until(|world| world.running().count() == 0), (LIFETIME - RENEW) / 2);
}

#[test]
fn a_successor_that_does_not_claim_is_passed_over_without_flapping() {
    let mut world = settled(3, 30);
    world.crash(2);
    world.stop(0);
    assert!(world.time_until(|world| world.members[1].tenures.len() == 20) < RENEW);
    world.time_until(World::is_balanced);
    assert!(world.members[1].losses.is_empty());
}

#[test]
fn an_unknown_outcome_gets_the_same_member_a_higher_fence_once_work_has_drained() {
    let mut world = settled(3, 1);
    let work = start_work(&world, 0);
    let old = work.tenure().fence;
    work.tenure().close(Reason::UnknownOutcome);
    world.run(ms(500));
    assert_eq!(world.owner(0), Some((0, old)));
    drop(work);
    world.poke(0);
    world.run(ms(2));
    assert!(world.owner(0).is_some_and(|(member, fence)| member == 0 && fence > old));
    assert_eq!(world.members[0].losses, [Reason::UnknownOutcome]);
}

#[test]
fn a_tenure_that_the_data_path_ends_goes_to_another_member_at_once() {
    let mut world = settled(2, 1);
    let work = start_work(&world, 0);
    work.tenure().end(Reason::Released);
    world.poke(0);
    assert!(world.time_until(owns(1)) <= ms(5));
}

#[test]
fn a_member_that_keeps_holds_on_and_never_gets_a_second_tenure() {
    let mut world = settled(1, 1);
    world.set_stance(0, Stance::Keep);
    world.run(TTL * 2);
    assert!(owns(0)(&world));
    world.members[0].tenures[&0].close(Reason::UnknownOutcome);
    world.run(TTL * 2);
    assert_eq!((world.owner(0), world.grants), (None, 1));
    world.join();
    assert!(world.time_until(owns(1)) <= ms(10));
}

#[test]
fn a_claim_that_is_won_after_the_stance_has_changed_is_released_unused() {
    let mut world = settled(2, 1);
    world.members[1].link.answer_delay = ms(100);
    world.stop(0);
    world.run(ms(50));
    world.set_stance(1, Stance::Keep);
    world.run(RENEW);
    assert_eq!(world.grants, 1);
    world.join();
    assert!(world.time_until(owns(2)) <= ms(10));
}
