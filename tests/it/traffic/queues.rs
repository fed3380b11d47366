//! The queues of docs/limits.md: each takes exactly its number, and sheds the rest.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::client::ResponseFuture;

use super::*;
use crate::support::resource::{Resource, answer};
use crate::support::wait::{pause, wait_until};

async fn answering() -> Resource {
    let app = Resource::start().await;
    app.answer_with(|_| Some(answer(200, "")));
    app
}

/// Sends `count` requests at once, of which the last `shed` must be. Gives the answers to come.
async fn flood(
    port: SocketAddr,
    (request, body): (http::Request<()>, &'static str),
    count: usize,
    shed: usize,
) -> FuturesUnordered<ResponseFuture> {
    let mut answers = FuturesUnordered::new();
    while answers.len() < count {
        let mut sender = http2::client(Raw::connect(port).await.stream).await;
        for _ in answers.len()..count.min(answers.len() + 500) {
            sender = sender.ready().await.unwrap();
            let (answer, mut upload) =
                sender.send_request(request.clone(), body.is_empty()).unwrap();
            if !body.is_empty() {
                upload.send_data(body.into(), true).unwrap();
            }
            answers.push(answer);
        }
    }
    for _ in 0..shed {
        let refused = within("a refusal", answers.next()).await.unwrap().unwrap();
        assert_has(refused.headers()["proxy-status"].to_str().unwrap(), "overloaded");
    }
    answers
}

async fn assert_served(mut answers: FuturesUnordered<ResponseFuture>) {
    while let Some(answer) = within("the queue to empty", answers.next()).await {
        assert_eq!(answer.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_full_queue_sheds_the_rest_and_costs_no_lease() {
    let app = answering().await;
    let legs = Legs::to(app.address).await;
    let (held, hold) = (legs.owner.held("work").await, app.hold("/keyed"));
    let request = (http2::post("http://app/keyed"), r#"{"id": 1}"#);
    let answers = flood(legs.owner.inbound(), request, 1 + 1024 + 75, 75).await;
    drop(hold);
    assert_served(answers).await;
    assert_eq!(legs.owner.held("work").await, held);
}

#[tokio::test]
async fn the_queue_of_an_operation_with_no_lease_is_limited() {
    let app = answering().await;
    let legs = Legs::to(app.address).await;
    let hold = app.hold("/free");
    let request = (http2::post("http://app/free"), "");
    let answers = flood(legs.owner.inbound(), request, 1 + 1024 + 5, 5).await;
    drop(hold);
    assert_served(answers).await;
}

#[tokio::test]
async fn the_queue_of_a_lease_is_limited_and_is_empty_once_its_callers_leave() {
    let app = answering().await;
    let legs = Legs::to(app.address).await;
    let (depth, _hold) = (r#"picket_queue_depth{lease="work"}"#, app.hold("/"));
    let request = (http2::post("http://app/x"), "");
    let answers = flood(legs.owner.inbound(), request, 100 + 16_384 + 5, 5).await;
    legs.owner.wait_for_metric(depth, 16_384.0).await;
    drop(answers);
    legs.owner.wait_for_metric(depth, 0.0).await;
}

#[tokio::test]
async fn the_queue_of_a_shard_at_the_gate_is_limited() {
    let resource = answering().await;
    let legs = Legs::to(resource.address).await;
    let (old, hold) = (legs.sidecar.wait_for_fence("leader", 0).await, resource.hold("/slow"));
    let stamp = |fence: u64| {
        let mut request = http2::post("http://resource/slow");
        request.headers_mut().insert("picket-fence", fence.into());
        request.headers_mut().insert("picket-shard", "out/leader/0".parse().unwrap());
        (request, "")
    };
    let slow = flood(legs.gate.inbound(), stamp(old), 1, 0).await;
    resource.wait_for(|it| it.complete).await;
    legs.sidecar.output(&["release", "leader"]).await;
    let fence = async || legs.sidecar.wait_for_fence("leader", 0).await;
    wait_until("a new fence", async || fence().await > old).await;

    let answers = flood(legs.gate.inbound(), stamp(fence().await), 1024 + 5, 5).await;
    pause().await;
    assert_eq!(resource.arrivals().len(), 1);
    drop(hold);
    assert_served(slow).await;
    assert_served(answers).await;
}
