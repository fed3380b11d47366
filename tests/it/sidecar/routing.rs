//! Any member takes any request, and it runs on the owner of its key.

use picket::fence::shard_of;
use picket::request::MAX_KEYED_BODY;

use super::{
    LONG_TTL, Pod, SHARDS, SHORT_TTL, Service, account_in, api, project_file, shard,
    wait_for_spread,
};
use crate::support::http::Raw;
use crate::support::picket::Site;
use crate::support::resource::{Resource, answer};
use crate::support::wait::{pause, wait_until};

#[tokio::test]
async fn a_key_from_the_path_query_header_or_body_leads_to_its_owner_through_any_member() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    for (entry, owner) in [(&a, &a), (&a, &b), (&b, &a)] {
        let id = owner.own_account().await;
        let fence = owner.held("accounts").await[&shard(&id)];
        let (number, text) = (
            format!(r#"{{"account":{{"id":{id}}}}}"#),
            format!(r#"{{"account":{{"id":"{id}"}}}}"#),
        );
        for (call, body) in [
            (entry.revise(&id), ""),
            (entry.revise(&format!("%3{id}")), ""),
            (entry.call("POST", &format!("/query?x=1&id={id}"), ""), ""),
            (entry.call("POST", "/header", "").header("X-ID", &id), ""),
            (entry.call("POST", "/body", &number), &number),
            (entry.call("POST", "/body", &text).h2c(), &text),
        ] {
            let before = owner.app.arrivals().len();
            call.send().await.ok();
            let arrival = &owner.app.arrivals()[before];
            assert_eq!((arrival.fence(), &arrival.body[..]), (Some(fence), body.as_bytes()));
            let name = format!("bank/accounts/{}", shard(&id));
            assert_eq!(arrival.header("picket-shard"), Some(&*name));
            assert_eq!(arrival.header("picket-forwarded"), None);
        }
    }
    assert_eq!(a.metric(r#"picket_requests_forwarded_total{lease="accounts"}"#).await, 6.0);
}

#[tokio::test]
async fn a_leader_task_runs_on_the_leader_only_when_called_and_other_requests_stay_where_they_are()
{
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    assert!(a.app.arrivals().is_empty());

    b.call("POST", "/compact", "").send().await.ok();
    assert_eq!(a.last().header("picket-shard"), Some("bank/maintenance/0"));
    assert!(b.app.arrivals().is_empty());

    let other =
        b.call("POST", "/other", "").header("picket-fence", 9).header("picket-context", "x");
    other.header("picket-tenant", "t").header("baggage", "picket=x").send().await.ok();
    let names: Vec<_> = b.last().headers.keys().map(ToString::to_string).collect();
    assert_eq!(names, ["host"]);
}

#[tokio::test]
async fn shards_spread_with_few_moves_and_go_to_the_others_on_release() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    let before = [a.held("accounts").await, b.held("accounts").await];

    let c = service.pod("c").await;
    wait_for_spread(&[&a, &b, &c], "accounts", SHARDS).await;
    for (pod, before) in [&a, &b].into_iter().zip(before) {
        let kept = pod.held("accounts").await;
        assert!(kept.iter().all(|(shard, fence)| before.get(shard) == Some(fence)), "{kept:?}");
    }

    assert!(a.output(&["release", "accounts"]).await.status.success());
    wait_for_spread(&[&b, &c], "accounts", SHARDS).await;
    for shard in 0..SHARDS {
        a.revise(&account_in(shard)).send().await.ok();
    }
    assert_eq!([&a, &b, &c].map(|pod| pod.app.arrivals().len()), [0, 3, 3]);
    assert_eq!(a.held("maintenance").await.len(), 1, "the leader was displaced");
}

#[tokio::test]
async fn a_handoff_lets_live_work_finish_and_forwards_the_requests_that_it_held() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    let id = a.own_account().await;
    let handler = a.handler(&id).await;
    let held = a.queue(a.revise(&id), 1).await;

    a.signal(rustix::process::Signal::TERM);
    b.wait_to_hold("accounts", SHARDS as usize - 1).await;
    service.write(&a, &id, &handler.context).send().await.ok();
    let old = handler.fence;
    handler.answer().await.ok();

    held.await.unwrap().ok();
    assert!(b.last().fence().unwrap() > old);
    assert!(a.exited().await.success());
    assert_eq!(a.app.arrivals().len(), 1);
}

#[tokio::test]
async fn a_member_whose_application_has_died_holds_nothing_and_fails_no_request() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    let revise = a.revise(&a.own_account().await);
    let Pod { picket: a, app } = a;

    let _address = app.stop().await;
    revise.send().await.ok();
    assert_eq!(b.app.arrivals().len(), 1);
    a.wait_to_hold("accounts", 0).await;
    assert_eq!(a.metric("picket_app_healthy").await, 0.0);
    a.ask("/readyz").send().await.ok();
}

#[tokio::test]
async fn leases_and_app_livez_follow_the_health_check() {
    let service = Service::new(LONG_TTL, "app: { health: /healthz }").await;
    let a = service.pod("a").await;
    let set_health = |status| a.app.answer_with(move |_| Some(answer(status, "")));
    let is_down = async || a.ask("/app/livez").send().await.status == 503;
    wait_until("the failing check", is_down).await;
    pause().await;
    assert!(a.held("accounts").await.is_empty());
    set_health(200);
    a.wait_to_hold("accounts", SHARDS as usize).await;
    assert!(!is_down().await);

    set_health(500);
    wait_until("the failing check", is_down).await;
    a.wait_to_hold("accounts", 0).await;
    a.wait_for_log("reason=app-unhealthy").await;
}

#[tokio::test]
async fn a_request_outwaits_a_dead_owner_and_a_forward_to_a_frozen_one_ends() {
    let service = Service::new(SHORT_TTL, "").await;
    let (a, b) = service.pair().await;
    let c = service.pod("c").await;
    wait_for_spread(&[&a, &b, &c], "accounts", SHARDS).await;
    let (of_dead, of_frozen) = (b.own_account().await, c.own_account().await);

    b.kill().await;
    c.freeze();
    let forwarded = a.revise(&of_frozen).spawn();
    a.revise(&of_dead).send().await.ok();
    forwarded.await.unwrap().assert_refused(502, "outcome-unknown");
    assert_eq!(a.app.arrivals().len(), 1, "what may have run is not sent again");
}

#[tokio::test]
async fn with_no_owner_a_request_is_refused_after_a_bounded_wait() {
    let service = Service::new("store: { ttl: 500ms }", "app: { health: /healthz }").await;
    let a = service.pod("a").await;
    a.revise("1").send().await.assert_refused(503, "no-owner");
    assert!(a.app.arrivals().iter().all(|it| it.target == "/healthz"));
}

#[tokio::test]
async fn each_bad_key_gets_its_own_refusal_and_nothing_runs() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let post = |target: &str, body| a.call("POST", target, body);
    for (call, cause) in [
        (post("/query", ""), "absent or empty"),
        (post("/query?id=", ""), "absent or empty"),
        (post("/query?id=1&id=2", ""), "given twice"),
        (post(&format!("/query?id={}", "x".repeat(4097)), ""), "4096 bytes"),
        (post("/header", ""), "`header.x-id`"),
        (post("/header", "").header("x-id", 1).header("x_id", 2), "given twice"),
        (post("/body", "{}"), "absent or empty"),
        (post("/body", r#"{"account":"#), "not the JSON expected"),
        (post("/body", r#"{"account":{"id":[1]}}"#), "`body.account.id`"),
        (post("/body", r#"{"account":{"id":1,"id":2}}"#), "`body.account.id`"),
    ] {
        let refused = call.send().await;
        refused.assert_refused(400, "missing-key");
        assert!(refused.text().contains(cause), "{refused:?}");
    }
    a.revise("1;2").send().await.assert_refused(400, "ambiguous-request");

    let mut large = Raw::connect(a.inbound()).await;
    let length = MAX_KEYED_BODY + 1;
    large.send(format!("POST /body HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n")).await;
    large.reply().await.assert_refused(413, "too-large");
    assert!(a.app.arrivals().is_empty());
}

/// One of the configs that ship, with its addresses moved by variables.
async fn shipped(file: &str, resource: &str) -> Service {
    let (site, ledger) = (Site::new(), Resource::start().await);
    std::fs::write(site.path().join("billing.yaml"), project_file("config/billing.yaml")).unwrap();
    let yaml = project_file(file);
    assert!(yaml.contains(&format!("  {resource}:\n    url: http://127.0.0.1:7420")));
    Service { yaml: yaml.replace("http://127.0.0.1:7420", &ledger.url()), ledger, site }
}

#[tokio::test]
async fn the_routes_of_accounts_yaml_work_as_written() {
    let service = shipped("config/accounts.yaml", "ledger").await;
    let a = service.pod("a").await;
    let handler = a.handler("alice").await;
    service.write(&a, "alice", &handler.context).send().await.ok();
    let name = format!("accounts/accounts/{}", shard_of(b"alice", 64));
    assert_eq!(service.ledger.arrivals()[0].header("picket-shard"), Some(&*name));
    handler.answer().await.ok();

    a.call("POST", "/compact", "").send().await.ok();
    assert_eq!(a.last().header("picket-shard"), Some("accounts/maintenance/0"));
}

#[tokio::test]
async fn the_events_of_orders_yaml_keep_their_order_through_a_handoff() {
    let service = shipped("config/orders.yaml", "order-book").await;
    let (a, shard) = (service.pod("a").await, shard_of(b"o-1", 32));
    a.wait_to_hold("orders", 32).await;
    let event = |id| format!(r#"{{"order_id":"o-1","event_id":{id}}}"#);
    let handler = a.handler_of(a.call("POST", "/events/orders", &event(0))).await;
    assert_eq!(a.last().header("picket-shard"), Some(&*format!("orders/orders/{shard}")));
    let mut callers = Vec::new();
    for id in 1..=12 {
        callers.push(a.call("POST", "/events/orders", &event(id)).spawn());
        a.wait_for_metric(r#"picket_queue_depth{lease="orders"}"#, id.into()).await;
    }

    let b = service.pod("b").await;
    let drained = api(&a, "POST", "drain", "").spawn();
    b.wait_to_hold("orders", 31).await;
    handler.answer().await.ok();
    for caller in callers.into_iter().chain([drained]) {
        caller.await.unwrap().ok();
    }
    let bodies = b.app.arrivals().into_iter().map(|it| String::from_utf8(it.body).unwrap());
    assert_eq!(bodies.collect::<Vec<_>>(), (1..=12).map(event).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_request_is_forwarded_at_most_eight_times() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    let id = a.own_account().await;
    let mut served = Vec::new();
    for hops in [7, 8] {
        // Only one of the tokens is that of `b`, which adds a hop of its own.
        for token in super::safety::member_tokens(&service).await {
            let reply =
                b.revise(&id).header("picket-forwarded", format!("{token};1;{hops};")).send().await;
            if !reply.text().contains("another member") {
                served.push((reply.status, reply.text().contains("kept moving")));
            }
        }
    }
    assert_eq!((served, a.app.arrivals().len()), (vec![(200, false), (503, true)], 1));
}
