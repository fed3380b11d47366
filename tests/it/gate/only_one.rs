//! Exactly one gate serves a resource, and the next one waits for the last one's writes.

use std::time::{Duration, Instant};

use super::{Scene, WAITING, stamp};
use crate::support::http::Call;
use crate::support::picket::{Finished, Picket};
use crate::support::wait::pause;

#[track_caller]
fn assert_failed(ended: &Finished, cause: &str) {
    assert!(ended.status.code() == Some(1) && ended.stderr.contains(cause), "{ended:?}");
}

fn put(gate: &Picket, fence: u64) -> Call {
    stamp(Call::put(&format!("{}/y", gate.url()), "1"), 0, fence)
}

#[tokio::test]
async fn a_second_gate_refuses_to_start_beside_a_frozen_one_here_or_elsewhere() {
    let scene = Scene::start("").await;
    scene.gate.freeze();
    assert_failed(&scene.refused_gate(&scene.gate).await, "gate.ledger.lock");
    let elsewhere = scene.site.member("elsewhere", &scene.yaml);
    assert_failed(&scene.refused_gate(&elsewhere).await, "another gate serves ledger");
    scene.gate.thaw();
    scene.put(scene.grant().await, "/x", "1").send().await.ok();
}

#[tokio::test]
async fn a_gate_that_was_killed_while_idle_leaves_no_wait() {
    let mut scene = Scene::start("max_request_time: 1h").await;
    let fence = scene.grant().await;
    scene.put(fence, "/x", "1").send().await.ok();
    scene.gate.restart().await;
    scene.put(fence, "/x", "2").send().await.ok();
}

#[tokio::test]
async fn a_gate_that_was_killed_with_a_write_in_flight_is_waited_out() {
    let mut scene = Scene::start("max_request_time: 2s").await;
    let _hold = scene.resource.hold("/x");
    tokio::spawn(scene.put(scene.grant().await, "/x", "old").try_send());
    scene.resource.wait_for(|it| it.complete).await;
    let killed = Instant::now();
    scene.gate.restart().await;
    scene.gate.restart().await;
    put(&scene.gate, scene.grant().await).send().await.ok();
    assert!(killed.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_gate_elsewhere_follows_a_clean_stop_at_once() {
    let scene = Scene::start("max_request_time: 1h").await;
    let fence = scene.grant().await;
    scene.put(fence, "/x", "1").send().await.ok();
    assert!(scene.gate.terminate().await.success());
    let next = scene.site.member("next", &scene.yaml);
    put(&next.gate("ledger", &scene.resource.url(), &[]).await, fence).send().await.ok();
}

#[tokio::test]
async fn a_gate_elsewhere_waits_out_what_a_clean_stop_left_in_doubt() {
    let scene = Scene::start("max_request_time: 1h").await;
    scene.resource.answer_with(|_| Some(crate::support::resource::answer(504, "")));
    scene.put(scene.grant().await, "/x", "1").send().await;
    assert!(scene.gate.terminate().await.success());
    let next = scene.site.member("next", &scene.yaml);
    let next = next.gate("ledger", &scene.resource.url(), &[]).await;
    tokio::spawn(put(&next, scene.grant().await).try_send());
    next.wait_for_metric(WAITING, 1.0).await;
    pause().await;
    assert_eq!(scene.resource.arrivals().len(), 1);
}

#[tokio::test]
async fn a_gate_elsewhere_does_not_lose_effect_ids_unasked() {
    let scene = Scene::start("").await;
    scene.put(scene.grant().await, "/x", "1").header("picket-effect", "e").send().await.ok();
    assert!(scene.gate.terminate().await.success());
    let next = scene.site.member("next", &scene.yaml);
    assert_failed(&scene.refused_gate(&next).await, "effect ids");
}

#[tokio::test]
async fn a_gate_that_is_replaced_by_its_id_is_waited_out_and_ends_if_it_wakes() {
    let scene = Scene::start("max_request_time: 1s").await;
    let id = scene.gate.status().await["id"].as_str().unwrap().to_owned();
    scene.gate.freeze();
    let next = scene.site.member("next", &scene.yaml);
    assert_failed(&scene.refused_gate(&next).await, &format!("--replace {id}"));

    let began = Instant::now();
    let next = next.gate("ledger", &scene.resource.url(), &["--replace", &id]).await;
    put(&next, scene.grant().await).send().await.ok();
    assert!(began.elapsed() >= Duration::from_secs(1));
    scene.gate.thaw();
    assert_eq!(scene.gate.exited().await.code(), Some(1));
    assert!(scene.gate.log().contains("has replaced this one"));
}
