//! The local API.

use serde_json::{Value, json};

use super::{LONG_TTL, SHARDS, Service, api, shard};
use crate::support::http::Raw;
use crate::support::picket::Picket;

/// An answer that is a stream of JSON lines. Dropping it hangs up.
pub struct Lines(Raw);

impl Lines {
    async fn open(member: &Picket, request_line: &str, body: &str) -> Self {
        let mut raw = Raw::connect(member.api()).await;
        let length = body.len();
        raw.send(format!(
            "{request_line} HTTP/1.1\r\nHost: api\r\nContent-Length: {length}\r\n\r\n{body}"
        ))
        .await;
        assert_eq!(raw.reply().await.ok().header("content-type"), Some("application/x-ndjson"));
        Self(raw)
    }

    pub async fn invocation(member: &Picket, key: Value) -> Self {
        let wanted = json!({ "lease": "accounts", "key": key });
        Self::open(member, "POST /v1/invocations", &wanted.to_string()).await
    }

    pub async fn next(&mut self) -> Value {
        let chunk = self.0.read_until("}\n").await;
        serde_json::from_str(&chunk[chunk.find('{').unwrap()..]).unwrap()
    }
}

#[tokio::test]
async fn an_explicit_invocation_has_its_keys_turn_until_its_stream_is_closed() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let mut stream = Lines::invocation(&a, json!(7)).await;
    let first = stream.next().await;
    let (context, fence) =
        (first["context"].as_str().unwrap(), a.held("accounts").await[&shard("7")]);
    assert_eq!((&first["fence"], &first["shard"]), (&json!(fence.to_string()), &json!(shard("7"))));

    service.write(&a, "7", context).send().await.ok();
    assert_eq!(service.ledger.arrivals()[0].fence(), Some(fence));
    let described =
        api(&a, "GET", "context", "").header("picket-context", context).send().await.json();
    assert_eq!((&described["fence"], &described["effects_left"]), (&first["fence"], &json!(63)));
    let next = a.queue(a.revise("7"), 1).await;

    drop(stream);
    next.await.unwrap().ok();
    service.assert_dies(&a, "7", context).await;
}

#[tokio::test]
async fn a_revoked_invocation_is_told_why_and_keeps_its_key_until_it_lets_go() {
    let service = Service::new(LONG_TTL, "").await.replacing("operation: 120s", "operation: 1s");
    let a = service.alone().await;
    let mut stream = Lines::invocation(&a, json!("7")).await;
    stream.next().await;
    assert_eq!(stream.next().await, json!({ "revoked": "out-of-time" }));

    let next = a.queue(a.revise("7"), 1).await;
    drop(stream);
    next.await.unwrap().ok();
}

#[tokio::test]
async fn events_begin_with_what_is_held_and_go_on_with_each_loss() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let fence = a.wait_for_fence("maintenance", 0).await.to_string();
    let mut events = Lines::open(&a, "GET /v1/events", "").await;
    for _ in 0..=SHARDS {
        assert_eq!(events.next().await["event"], "gained");
    }

    api(&a, "POST", "leases/maintenance/release", "").send().await.ok();
    let mut lost = events.next().await;
    assert!(lost.as_object_mut().unwrap().remove("at").is_some());
    let expected = json!({ "event": "lost", "lease": "maintenance", "shard": 0, "fence": fence, "reason": "released" });
    assert_eq!(lost, expected);
}

#[tokio::test]
async fn each_bad_call_is_refused_with_its_cause() {
    let service = Service::new(LONG_TTL, "")
        .await
        .replacing("  maintenance: {}", "  maintenance: {}\n  worker: {}");
    let (a, b) = service.pair().await;
    let invoke = |body: &str| api(&a, "POST", "invocations", body);
    let foreign = json!({ "lease": "accounts", "key": b.own_account().await }).to_string();
    for (call, status, code, cause) in [
        (invoke("lease=accounts"), 400, "bad-request", "NAME"),
        (invoke(r#"{"lease":"acounts"}"#), 404, "not-found", "accounts, maintenance"),
        (invoke(r#"{"lease":"accounts"}"#), 400, "missing-key", "body.key"),
        (invoke(r#"{"lease":"worker"}"#), 400, "bad-request", "pin: process"),
        (invoke(&foreign), 503, "not-holder", "Another member"),
        (api(&a, "GET", "context", ""), 428, "no-context", "Picket-Context"),
        (api(&a, "GET", "rejoin", ""), 404, "not-found", "POST /v1/rejoin"),
        (api(&a, "POST", "drain", "").header("origin", "null"), 403, "forbidden", "web pages"),
    ] {
        let refused = call.send().await;
        refused.assert_refused(status, code);
        assert!(refused.text().contains(cause), "{refused:?}");
    }
}
