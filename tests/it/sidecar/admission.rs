//! Who may run when: concurrency, physical drain, stuck work and unknown outcomes.

use super::{LONG_TTL, Pod, Service, WAITING, account_in, accounts_in, api, shard};
use crate::support::resource::answer;
use crate::support::wait::{pause, wait_until};

const STUCK: &str = r#"picket_stuck_invocations{lease="accounts"}"#;

async fn with_concurrency(concurrency: &str, owner: &str) -> Service {
    let operation = "  limited: { input: { route: 'PUT /limited/{id}' }";
    Service::new(LONG_TTL, &format!("{operation}, concurrency: {concurrency}, {owner} }}")).await
}

const KEYED: &str = "owner: { lease: accounts, key: path.id }";

/// How many of these run at once. All are served in the end.
async fn run_at_once(pod: &Pod, keys: &[&str], expected: usize) {
    let (before, hold) = (pod.app.arrivals().len(), pod.app.hold("/"));
    let call = |key| pod.call("PUT", &format!("/limited/{key}"), "").spawn();
    let callers: Vec<_> = keys.iter().map(call).collect();
    let running = || pod.app.arrivals().len() - before;
    wait_until("the handlers to start", async || running() >= expected).await;
    pause().await;
    assert_eq!(running(), expected);
    drop(hold);
    for caller in callers {
        caller.await.unwrap().ok();
    }
}

#[tokio::test]
async fn each_concurrency_is_enforced_with_or_without_a_lease() {
    for (concurrency, owner, expected) in [
        ("1", KEYED, 1),
        ("3", KEYED, 3),
        ("per_key", KEYED, 2),
        ("unbounded", KEYED, 4),
        ("1", "", 1),
        ("3", "", 3),
    ] {
        let service = with_concurrency(concurrency, owner).await;
        run_at_once(&service.alone().await, &["a", "a", "b", "b"], expected).await;
    }
}

#[tokio::test]
async fn a_key_is_served_first_come_first_served_across_the_leases_operations() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let handler = a.handler("7").await;
    let mut callers = Vec::new();
    for place in 1..=8 {
        let call = if place % 2 == 0 { a.revise("7") } else { a.call("POST", "/query?id=7", "") };
        callers.push(a.queue(call.header("x-place", place), place).await);
    }
    callers.remove(3).abort();
    a.wait_for_metric(WAITING, 7.0).await;
    assert_eq!(a.app.arrivals().len(), 1);

    handler.answer().await.ok();
    for caller in callers {
        caller.await.unwrap().ok();
    }
    let arrivals = a.app.arrivals();
    let places: Vec<_> = arrivals.iter().filter_map(|it| it.header("x-place")).collect();
    assert_eq!(places, ["1", "2", "3", "5", "6", "7", "8"]);
}

#[tokio::test]
async fn a_request_that_waits_for_its_shard_takes_no_slot_from_other_shards() {
    let service = with_concurrency("1", KEYED).await;
    let a = service.alone().await;
    let ids: Vec<_> = accounts_in(0).take(2).collect();
    service.ledger.answer_with(|_| Some(answer(504, "")));
    let handler = a.handler_of(a.call("PUT", &format!("/accounts/{}", ids[0]), "")).await;
    // The shard now admits nothing until this handler has answered.
    service.write(&a, &ids[0], &handler.context).send().await;
    let waiting = a.queue(a.call("PUT", &format!("/limited/{}", ids[1]), ""), 1).await;

    let elsewhere = format!("/limited/{}", account_in(1));
    let other = a.call("PUT", &elsewhere, "").spawn();
    a.app.wait_for(|it| it.target == elsewhere).await;
    handler.answer().await.ok();
    other.await.unwrap().ok();
    waiting.await.unwrap().ok();
}

#[tokio::test]
async fn a_key_waits_until_a_cancelled_handler_has_answered_and_so_has_its_write() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let (handler, slow_ledger) = (a.handler("7").await, service.ledger.hold("/"));
    let write = service.write(&a, "7", &handler.context).spawn();
    service.ledger.wait_for(|it| it.complete).await;
    handler.caller.abort();
    write.abort();
    service.assert_dies(&a, "7", &handler.context).await;

    let next = a.queue(a.revise("7"), 1).await;
    drop(handler.hold);
    a.app.wait_for(|it| it.applied.is_some()).await;
    pause().await;
    assert_eq!(a.app.arrivals().len(), 1, "the write is still unanswered");

    drop(slow_ledger);
    next.await.unwrap().ok();
    assert_eq!(a.last().fence(), Some(handler.fence), "every outcome is known");
}

#[tokio::test]
async fn stuck_work_is_reported_and_only_its_own_key_is_refused_until_it_ends() {
    let service = Service::new(LONG_TTL, "")
        .await
        .replacing("operation: 120s, cleanup: 120s", "operation: 1s, cleanup: 500ms");
    let a = service.alone().await;
    let ids: Vec<_> = accounts_in(0).take(2).collect();
    let hold = a.app.hold(&format!("/accounts/{}?stuck", ids[0]));

    a.revise(&format!("{}?stuck", ids[0])).send().await.assert_refused(502, "outcome-unknown");
    assert_eq!(a.metric(STUCK).await, 1.0);
    a.wait_for_log("an invocation is stuck").await;
    a.revise(&ids[0]).send().await.assert_refused(503, "stuck");
    a.revise(&ids[1]).send().await.ok();
    assert_eq!(a.app.arrivals().len(), 2);

    drop(hold);
    a.wait_for_metric(STUCK, 0.0).await;
    wait_until("the key to be served", async || a.revise(&ids[0]).send().await.status == 200).await;
}

#[tokio::test]
async fn after_an_unknown_outcome_the_key_runs_under_a_fresh_fence_and_other_shards_keep_theirs() {
    let service = Service::new(LONG_TTL, "")
        .await
        .replacing("fence: resource", "fence: resource, max_request_time: 300ms");
    let a = service.alone().await;
    let mut fences = a.held("accounts").await;
    let (handler, _never) = (a.handler("7").await, service.ledger.hold("/"));
    let write = service.write(&a, "7", &handler.context).spawn();
    service.ledger.wait_for(|it| it.complete).await;
    let next = a.queue(a.revise("7"), 1).await;

    // The handler gives up on its write, and answers.
    let old = handler.fence;
    handler.answer().await.ok();
    write.await.unwrap().assert_refused(502, "outcome-unknown");
    next.await.unwrap().ok();

    let fresh = a.last().fence().unwrap();
    assert!(fresh > old);
    fences.insert(shard("7"), fresh);
    assert_eq!(a.held("accounts").await, fences);
}

#[tokio::test]
async fn a_handoff_waits_no_longer_than_cleanup_and_the_context_does_not_follow_it() {
    let service = Service::new(LONG_TTL, "").await.replacing("cleanup: 120s", "cleanup: 500ms");
    let (a, b) = service.pair().await;
    let id = a.own_account().await;
    let handler = a.handler(&id).await;

    api(&a, "POST", "leases/accounts/release", "").send().await.ok();
    b.revise(&id).send().await.ok();
    assert!(service.assert_dies(&a, &id, &handler.context).await.contains("released"));
    service.write(&b, &id, &handler.context).send().await.assert_refused(428, "no-context");
}
