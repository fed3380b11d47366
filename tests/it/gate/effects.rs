//! `Picket-Effect`. The resource appends on POST, so a second run would show.

use futures_util::future::join_all;
use http_body_util::Full;

use super::{Scene, WAITING, stamp};
use crate::support::http::{Call, Reply};
use crate::support::resource::Resource;
use crate::support::wait::{wait_for, wait_until};

fn effect(scene: &Scene, fence: u64, id: &str, body: &str) -> Call {
    stamp(scene.call("POST", "/log", body), 0, fence).header("picket-effect", id)
}

fn is_replayed(reply: &Reply) -> bool {
    reply.header("picket-replayed") == Some("true")
}

#[tokio::test]
async fn a_repeat_gets_the_first_answer_after_a_crash_and_under_a_new_fence() {
    let mut scene = Scene::start("").await;
    scene.resource.answer_with(|_| {
        let answer = http::Response::builder().status(201).header("set-cookie", "a: 1");
        answer.header("set-cookie", &b"\xff"[..]).body(Full::from(vec![0, 255, 10])).ok()
    });
    let old = scene.grant().await;
    let first = effect(&scene, old, "e", "a").header("traceparent", "1").send().await;
    scene.gate.restart().await;

    let new = scene.grant().await;
    let mut repeat = effect(&scene, new, "e", "a").header("traceparent", "2").send().await;
    assert!(!is_replayed(&first) && is_replayed(&repeat));
    repeat.headers.remove("picket-replayed");
    assert_eq!((201, repeat.headers, repeat.body), (repeat.status, first.headers, first.body));
    effect(&scene, old, "e", "a").send().await.assert_refused(409, "stale-fence");
    assert_eq!(scene.resource.arrivals().len(), 1);
}

#[tokio::test]
async fn an_id_belongs_to_one_request_within_its_tenant() {
    let scene = Scene::start("").await;
    let fence = scene.grant().await;
    effect(&scene, fence, "e", "a").send().await.ok();
    for other in [
        effect(&scene, fence, "e", "b"),
        effect(&scene, fence, "e", "a").header("if-match", "1"),
        scene.put(fence, "/log", "a").header("picket-effect", "e"),
        stamp(scene.call("POST", "/log?q", "a"), 0, fence).header("picket-effect", "e"),
    ] {
        other.send().await.assert_refused(422, "effect-mismatch");
    }
    for id in [String::new(), "e".repeat(1025)] {
        effect(&scene, fence, &id, "a").send().await.assert_refused(400, "bad-request");
    }
    let foreign = effect(&scene, fence, "e", "a").header("picket-tenant", "t").send().await;
    assert_eq!(foreign.text(), "aa");
}

#[tokio::test]
async fn repeats_of_a_running_attempt_get_its_answer_though_its_caller_has_gone() {
    let scene = Scene::start("").await;
    let (fence, hold) = (scene.grant().await, scene.resource.hold("/log"));
    let first = effect(&scene, fence, "e", "a").h2c().spawn();
    scene.resource.wait_for(|it| it.complete).await;
    first.abort();
    let repeats: Vec<_> = (0..5).map(|_| effect(&scene, fence, "e", "a").spawn()).collect();
    scene.gate.wait_for_metric(WAITING, 5.0).await;
    effect(&scene, fence, "e", "b").send().await.assert_refused(422, "effect-mismatch");
    drop(hold);
    for repeat in join_all(repeats).await.into_iter().map(Result::unwrap) {
        assert!(is_replayed(&repeat) && repeat.text() == "a", "{repeat:?}");
    }
    assert_eq!(scene.resource.arrivals().len(), 1);
}

#[tokio::test]
async fn a_start_whose_answer_was_lost_in_a_crash_never_runs_again() {
    let mut scene = Scene::start("max_request_time: 100ms").await;
    let (fence, hold) = (scene.grant().await, scene.resource.hold("/log"));
    tokio::spawn(effect(&scene, fence, "e", "a").try_send());
    scene.resource.wait_for(|it| it.complete).await;
    scene.gate.restart().await;
    drop(hold);
    effect(&scene, fence, "e", "a").send().await.assert_refused(502, "outcome-unknown");
    assert_eq!(scene.resource.arrivals().len(), 1);
}

#[tokio::test]
async fn an_effect_that_was_not_sent_may_run_again() {
    let mut scene = Scene::start("").await;
    let fence = scene.grant().await;
    let gone = std::mem::replace(&mut scene.resource, Resource::start().await);
    let _host = gone.stop().await;
    effect(&scene, fence, "e", "a").send().await.assert_refused(502, "unreachable");
    scene.gate.kill().await;
    let gate = scene.site.member("gate", &scene.yaml);
    scene.gate = gate.gate("ledger", &scene.resource.url(), &[]).await;
    assert_eq!(effect(&scene, fence, "e", "a").send().await.ok().text(), "a");
}

#[tokio::test]
async fn an_id_expires() {
    let scene = Scene::start("effects: { keep: 300ms }").await;
    let fence = scene.grant().await;
    let ran_twice = async || effect(&scene, fence, "e", "a").send().await.ok().text() == "aa";
    wait_until("the id to expire", ran_twice).await;
}

#[tokio::test]
async fn an_answer_over_the_limit_reaches_its_caller_whole_and_is_not_run_again() {
    let scene = Scene::start("effects: { max_answer: 1KiB }").await;
    let fence = scene.grant().await;
    for size in [2000, 2_000_000] {
        let (id, body) = (size.to_string(), "a".repeat(size));
        let put = scene.put(fence, "/x", &body).header("picket-effect", id);
        assert!(put.clone().send().await.text() == body);
        put.send().await.assert_refused(502, "outcome-unknown");
    }
    let mut huge =
        scene.raw_put(fence, "Picket-Effect: e\r\nContent-Length: 17000000\r\n\r\n").await;
    huge.reply().await.assert_refused(413, "too-large");
    assert_eq!(scene.resource.arrivals().len(), 2);
}

#[tokio::test]
async fn a_full_record_refuses_new_effects_and_forgets_no_old_one() {
    let scene = Scene::start("effects: { max_disk: 256KiB, max_answer: 16KiB }").await;
    let (fence, body) = (scene.grant().await, "a".repeat(10_000));
    let put = |id: u32| scene.put(fence, "/x", &body).header("picket-effect", id).send();
    let mut sent = 0;
    let refusal = wait_for("the record to fill", async || {
        sent += 1;
        Some(put(sent).await).filter(|reply| reply.status != 200)
    })
    .await;
    refusal.assert_refused(503, "overloaded");
    assert_eq!(scene.resource.arrivals().len() as u32, sent - 1);
    assert!(scene.gate.metric("picket_gate_effect_bytes").await <= 256.0 * 1024.0);
    assert!(is_replayed(&put(1).await));
    scene.put(fence, "/x", "no id").send().await.ok();
}

#[tokio::test]
async fn a_record_in_the_first_format_stays_readable_and_a_newer_one_is_refused() {
    let mut scene = Scene::start("").await;
    let fence = scene.grant().await;
    scene.gate.kill().await;
    let file = scene.site.path().join(".picket/gate/gate.ledger.effects");
    let execute = |sql| rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    execute(include_str!("effects-1.sql"));
    scene.gate.restart().await;

    let repeat = |id| {
        let call = effect(&scene, fence, id, "a").header("picket-tenant", "t");
        call.header("content-type", "text/plain").h2c().send()
    };
    let answered = repeat("answered").await;
    assert_eq!((answered.status, answered.header("etag")), (201, Some("7")));
    assert_eq!(answered.text(), "kept");
    assert_eq!(answered.trailers.unwrap()["grpc-status"], "0");
    repeat("started").await.assert_refused(502, "outcome-unknown");

    scene.gate.kill().await;
    execute("PRAGMA user_version = 2");
    assert!(scene.refused_gate(&scene.gate).await.stderr.contains("upgrade picket"));
}
