//! What becomes of the old owner's requests when the mark rises.

use std::time::{Duration, Instant};

use picket::ownership::records::SessionId;
use rustix::process::Signal;
use tokio::net::TcpListener;

use super::{KEYED, Scene, WAITING, stamp, yaml};
use crate::support::http::Raw;
use crate::support::resource::answer;
use crate::support::wait::{pause, within};

#[tokio::test]
async fn the_new_owners_first_read_waits_for_the_old_owners_write_even_past_max_request_time() {
    let scene = Scene::start("max_request_time: 100ms").await;
    let (old, hold) = (scene.grant().await, scene.resource.hold("/x?slow"));
    let write = scene.put(old, "/x?slow", "old").spawn();
    scene.resource.wait_for(|it| it.complete).await;

    let read = scene.get(scene.grant().await, "/x").spawn();
    scene.gate.wait_for_metric(WAITING, 1.0).await;
    pause().await;
    assert_eq!(scene.resource.arrivals().len(), 1);
    drop(hold);
    write.await.unwrap().ok();
    assert_eq!(read.await.unwrap().text(), "old");
}

#[tokio::test]
async fn a_complete_write_is_seen_through_after_its_sender_has_gone() {
    let scene = Scene::start("max_request_time: 1h").await;
    for http2 in [false, true] {
        let (old, hold) = (scene.grant().await, scene.resource.hold("/x?slow"));
        let write = scene.put(old, "/x?slow", &old.to_string());
        let write = if http2 { write.h2c() } else { write }.spawn();
        scene.resource.wait_for(|it| it.complete && it.fence() == Some(old)).await;
        write.abort();

        let read = scene.get(scene.grant().await, "/x").spawn();
        scene.gate.wait_for_metric(WAITING, 1.0).await;
        pause().await;
        drop(hold);
        assert_eq!(read.await.unwrap().text(), old.to_string());
    }
}

#[tokio::test]
async fn a_frozen_senders_upload_is_cut_and_holds_nobody_up() {
    let scene = Scene::start("max_request_time: 1h").await;
    for framing in
        ["Content-Length: 8\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
    {
        let old = scene.grant().await;
        let mut upload = scene.raw_put(old, framing).await;
        scene.resource.wait_for(|it| it.body == b"half" && it.fence() == Some(old)).await;

        scene.put(scene.grant().await, "/x", "new").send().await.ok();
        upload.reply().await.assert_refused(502, "outcome-unknown");
        scene.resource.wait_for(|it| it.cut && it.fence() == Some(old)).await;
        assert_eq!(scene.resource.value("/x").unwrap(), "new");
    }
}

#[tokio::test]
async fn an_old_read_is_cut_and_holds_nobody_up() {
    let scene = Scene::start("max_request_time: 1h").await;
    let _hold = scene.resource.hold("/slow");
    let read = scene.get(scene.grant().await, "/slow").spawn();
    scene.resource.wait_for(|it| it.complete).await;
    scene.put(scene.grant().await, "/x", "new").send().await.ok();
    read.await.unwrap().assert_refused(502, "outcome-unknown");
}

#[tokio::test]
async fn a_write_with_an_unknown_outcome_is_waited_out() {
    let scene = Scene::start("max_request_time: 1s").await;
    scene.resource.answer_with(|it| (it.target == "/lost").then(|| answer(504, "")));
    let (old, began) = (scene.grant().await, Instant::now());
    assert_eq!(scene.put(old, "/lost", "").send().await.status, 504);
    scene.put(scene.grant().await, "/x", "new").send().await.ok();
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(scene.gate.metric("picket_gate_unanswered_total").await, 1.0);
}

#[tokio::test]
async fn those_who_wait_are_bounded_and_other_shards_go_on() {
    picket::http::raise_file_limit();
    let scene = Scene::with(yaml(2, KEYED), &[]).await;
    let (stuck, free) = (scene.account_in(0), scene.account_in(1));
    let _hold = scene.resource.hold(&stuck);
    let _write = scene.put(scene.grant().await, &stuck, "old").spawn();
    scene.resource.wait_for(|it| it.complete).await;

    let new = scene.grant().await;
    let head = format!("Host: ledger\r\nPicket-Fence: {new}\r\nPicket-Shard: bank/accounts/0");
    let mut waiting = Vec::new();
    for _ in 0..1024 {
        let mut raw = Raw::connect(scene.gate.inbound()).await;
        raw.send(format!("GET {stuck} HTTP/1.1\r\n{head}\r\n\r\n")).await;
        waiting.push(raw);
    }
    scene.gate.wait_for_metric(WAITING, 1024.0).await;
    scene.get(new, &stuck).send().await.assert_refused(503, "overloaded");
    let fence = scene.write_shard(1, Some(SessionId(1))).await;
    stamp(scene.call("PUT", &free, "1"), 1, fence).send().await.ok();
}

#[tokio::test]
async fn sigterm_lets_a_write_finish_and_leaves_the_next_gate_no_wait() {
    let mut scene = Scene::start("max_request_time: 1h").await;
    let (fence, hold) = (scene.grant().await, scene.resource.hold("/x"));
    let write = scene.put(fence, "/x", "1").spawn();
    scene.resource.wait_for(|it| it.complete).await;
    scene.gate.signal(Signal::TERM);
    scene.gate.wait_for_log("stopping").await;
    pause().await;
    drop(hold);
    write.await.unwrap().ok();
    assert!(scene.gate.exited().await.success());
    scene.gate.restart().await;
    scene.put(fence, "/x", "2").send().await.ok();
}

#[tokio::test]
async fn an_old_websocket_is_cut_and_a_server_that_ignores_the_cut_is_waited_out() {
    let mut scene = Scene::start("max_request_time: 200ms").await;
    let address = scene.gate.host.at(27420);
    let upstream = TcpListener::bind(address).await.unwrap();
    scene.gate.kill().await;
    let gate = scene.site.member("gate", &scene.yaml);
    let gate = gate.gate("ledger", &format!("http://{address}"), &[]).await;
    let _host = std::mem::replace(&mut scene.gate, gate);
    let accept = async || {
        let mut server = Raw { stream: within("a request", upstream.accept()).await.unwrap().0 };
        server.read_until("\r\n\r\n").await;
        server
    };
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut client = scene.raw_put(scene.grant().await, upgrade).await;
    let mut server = accept().await;
    server.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}")).await;
    assert_eq!(client.reply().await.status, 101);
    client.send("before").await;
    server.read_until("before").await;

    let read = scene.get(scene.grant().await, "/x").spawn();
    assert_eq!((client.read_to_end().await, server.read_to_end().await), Default::default());
    accept().await.send("HTTP/1.1 204 No Content\r\n\r\n").await;
    read.await.unwrap().ok();
}
