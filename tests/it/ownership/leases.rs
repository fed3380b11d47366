//! The ways in which leases fail in production, each in exact time.

use std::time::Duration;

use picket::ownership::protocol::Settings;
use picket::ownership::{Reason, Stance};

use super::world::{LIFETIME, RENEW, TTL, World, settings};
use super::{ms, next_renewal, owns, settled};

#[test]
fn a_silent_store_gets_several_attempts_and_the_deadline_revokes_regardless() {
    let mut world = settled(1, 1);
    let sent = next_renewal(&mut world, 0);
    world.members[0].link.silent = true;
    world.members[0].calls.clear();
    world.time_until(|world| world.members[0].tenures.is_empty());
    assert_eq!(world.now, sent + LIFETIME);
    assert_eq!(world.members[0].losses, [Reason::UncertainRenewal]);
    assert!(world.members[0].calls.len() >= 3);
    assert!(world.members[0].problem.as_ref().unwrap().contains("did not answer"));
}

#[test]
fn two_lost_renewals_in_a_row_cost_nothing() {
    let mut world = settled(2, 1);
    let before = world.owner(0);
    next_renewal(&mut world, 0);
    world.members[0].link.silent = true;
    world.run(RENEW + ms(2000));
    world.members[0].link.silent = false;
    world.run(TTL * 2);
    assert_eq!(world.owner(0), before);
}

#[test]
fn the_deadline_counts_from_when_the_renewal_was_sent() {
    let mut world = settled(1, 1);
    let earlier = next_renewal(&mut world, 0);
    world.members[0].link.watch_silent = true;
    world.members[0].link.call_delay = ms(1000);
    assert_eq!(next_renewal(&mut world, 0), earlier + RENEW);
    assert!(world.now >= earlier + RENEW + ms(1000));
}

#[test]
fn an_answer_that_is_read_after_the_deadline_revives_nothing() {
    let mut world = settled(1, 1);
    let tenure = world.members[0].tenures[&0].clone();
    let session = world.members[0].session.clone().unwrap().id;
    let sent = next_renewal(&mut world, 0);
    world.run(sent + RENEW - world.now);
    // The renewal is on its way, and would last for another second after the thaw.
    world.freeze(0, LIFETIME - RENEW + ms(1000));
    world.run(TTL * 3);
    assert_eq!(tenure.end_reason(), Some(Reason::UncertainRenewal));
    assert_eq!(tenure.deadline.get(), world.members[0].clock(sent + LIFETIME));
    assert_ne!(world.members[0].session.as_ref().unwrap().id, session);
    assert!(world.owner(0).unwrap().1 > tenure.fence);
}

#[test]
fn a_tenure_that_the_data_path_found_expired_ends_the_whole_session() {
    let mut world = settled(1, 4);
    world.members[0].tenures[&2].end(Reason::Expired);
    world.poke(0);
    world.run(ms(100));
    assert_eq!(world.members[0].losses, [Reason::Expired; 4]);
    world.time_until(World::is_balanced);
}

#[test]
fn a_crashed_holder_is_replaced_within_100_ms_of_its_ttl() {
    let mut world = settled(3, 64);
    let sent = next_renewal(&mut world, 0);
    world.crash(0);
    let grants = world.grants;
    world.time_until(|world| world.grants > grants);
    assert!(world.now >= sent + TTL);
    world.time_until(World::is_balanced);
    assert!(world.now <= sent + TTL + ms(100));
    assert!(world.members[1..].iter().all(|member| member.losses.is_empty()));
}

#[test]
fn a_member_that_restarts_under_its_old_name_inherits_nothing() {
    let mut world = settled(1, 1);
    let (_, old_fence) = world.owner(0).unwrap();
    world.crash(0);
    let again = world.join();
    assert!(world.time_until(owns(again)) >= TTL);
    assert!(world.owner(0).unwrap().1 > old_fence);
}

#[test]
fn a_release_that_lands_after_a_takeover_changes_nothing() {
    let mut world = settled(2, 1);
    world.members[0].link.call_delay = TTL * 2;
    world.set_stance(0, Stance::Withdraw(Reason::Released));
    world.time_until(owns(1));
    let (owner, conflicts) = (world.owner(0), world.store.load.conflicts);
    world.run(TTL * 3);
    assert!(world.store.load.conflicts > conflicts);
    assert_eq!(world.owner(0), owner);
}

#[test]
fn wall_clocks_have_no_effect() {
    let history = |jumps: bool| {
        let mut world = settled(3, 8);
        world.crash(0);
        let owners = (0..200u64).map(|tick| {
            if jumps {
                world.members[1].unix_ms = tick % 2 * 7_200_000;
                world.members[2].unix_ms = u64::MAX - tick * 3_600_000;
            }
            world.run(ms(100));
            (0..8).map(|shard| world.owner(shard)).collect::<Vec<_>>()
        });
        owners.collect::<Vec<_>>()
    };
    assert_eq!(history(true), history(false));
}

fn scaled(factor: f64) -> Settings {
    let [ttl, renew, renew_within] = [TTL, RENEW, LIFETIME - RENEW].map(|it| it.mul_f64(factor));
    Settings { ttl, renew, renew_within, ..settings(1) }
}

#[test]
fn the_holders_ttl_counts_whether_it_is_the_longer_or_the_shorter() {
    for (holder, contender) in [(4.0, 0.25), (0.25, 4.0)] {
        let mut world = World::new(1, 1);
        world.join_with(scaled(holder));
        world.time_until(owns(0));
        world.join_with(scaled(contender));
        world.run(TTL * 8);
        assert!(world.members[0].losses.is_empty());
        let deadline = world.members[0].session.as_ref().unwrap().deadline.clone();
        let before = deadline.get();
        world.time_until(|_| deadline.get() > before);
        world.crash(0);
        assert!(world.time_until(owns(1)).abs_diff(TTL.mul_f64(holder)) < ms(20));
    }
}

#[test]
fn a_store_that_is_down_for_an_hour_is_tried_gently_and_then_used_again() {
    let mut world = World::new(1, 1);
    world.join();
    for _at_startup_and_later in 0..2 {
        world.members[0].link.refusing = true;
        world.run(TTL);
        world.members[0].calls.clear();
        world.run(Duration::from_secs(3600));
        let member = &mut world.members[0];
        assert_eq!(member.problem.as_deref(), Some("connection refused"));
        assert!(member.tenures.is_empty());
        assert!(member.calls.len() < 3600 * 8, "{} calls", member.calls.len());
        let gaps = member.calls.windows(2).map(|pair| (pair[1] - pair[0]).as_millis());
        assert!(gaps.collect::<std::collections::BTreeSet<_>>().len() > 100, "no jitter");
        member.link.refusing = false;
        assert!(world.time_until(owns(0)) < RENEW);
        world.run(RENEW);
        assert_eq!(world.members[0].problem, None);
    }
}

#[test]
fn polling_alone_finds_every_change() {
    let mut world = World::new(1, 32);
    for _ in 0..3 {
        let member = world.join();
        world.members[member].link.watch_silent = true;
        assert!(world.time_until(|world| world.is_balanced()) < TTL);
    }
    world.stop(0);
    world.run(ms(100));
    assert!(world.time_until(World::is_balanced) < TTL);
    world.run(RENEW + ms(10));
    for shard in world.members[1].tenures.keys() {
        assert_eq!(world.members[2].remote_fence(*shard), world.owner(*shard).map(|it| it.1));
    }
    world.crash(1);
    assert!(world.time_until(World::is_balanced) < TTL + RENEW + ms(100));
}

#[test]
fn a_member_whose_application_is_down_holds_nothing() {
    let mut world = World::new(1, 4);
    world.join();
    world.set_stance(0, Stance::Withdraw(Reason::AppUnhealthy));
    world.run(TTL * 2);
    assert_eq!(world.grants, 0);
    world.set_stance(0, Stance::Contend);
    world.time_until(World::is_balanced);
    let _work = world.members[0].tenures[&0].admit(world.members[0].clock(world.now)).unwrap();
    world.set_stance(0, Stance::Withdraw(Reason::AppUnhealthy));
    world.run(Duration::ZERO);
    assert_eq!(world.members[0].losses, [Reason::AppUnhealthy; 4]);
}

#[test]
fn renewals_stay_on_time_behind_a_flood_of_claims() {
    let mut world = World::new(1, 512);
    world.join();
    world.members[0].link.answer_delay = ms(400);
    world.time_until(|world| world.grants > 0);
    let mut last = next_renewal(&mut world, 0);
    for _ in 0..4 {
        let sent = next_renewal(&mut world, 0);
        assert_eq!(sent - std::mem::replace(&mut last, sent), RENEW);
    }
    assert!(!world.is_balanced(), "the flood was over too soon to show anything");
}

#[test]
fn dead_members_leave_nothing_behind() {
    let mut world = settled(1, 4);
    for round in 0..60 {
        let member = world.join();
        world.run(ms(1500));
        if round % 2 == 0 { world.crash(member) } else { world.stop(member) }
    }
    world.run(TTL * 4);
    assert_eq!((world.sessions_stored(), world.members[0].members_known), (1, 1));
    assert_eq!(world.members[0].protocol.as_ref().unwrap().sessions_remembered(), 1);
    assert!(world.is_balanced());
}

#[test]
fn at_rest_each_member_writes_once_per_renew_however_many_shards_there_are() {
    for shards in [1, 256] {
        let mut world = settled(5, shards);
        let (before, grants) = (world.store.load, world.grants);
        world.run(RENEW * 30);
        assert_eq!(world.store.load.writes - before.writes, 5 * 30);
        assert_eq!((world.store.load.conflicts, world.grants), (before.conflicts, grants));
    }
}

#[test]
fn a_lone_member_takes_new_shards_at_once() {
    let mut world = World::new(1, 16);
    world.join();
    assert!(world.time_until(World::is_balanced) <= ms(10));
}

#[test]
fn a_grant_is_not_used_until_its_sql_marks_are_raised() {
    let mut world = World::new(1, 40);
    world.join_with(Settings { sql_leases: vec![0], ..settings(40) });
    world.members[0].link.raises_fail = true;
    world.run(TTL * 3);
    assert_eq!(world.grants, 0);
    assert_eq!(world.members[0].problem.as_deref(), Some("the database is down"));
    world.members[0].link.raises_fail = false;
    assert!(world.time_until(World::is_balanced) < RENEW);
    assert_eq!(world.members[0].problem, None);
}
