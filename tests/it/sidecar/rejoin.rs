//! A process gets no second fence until it says that it has dropped its earlier work.

use picket::clock::Moment;

use super::{LONG_TTL, SHORT_TTL, Workers, api, block_store};
use crate::support::http::{Raw, Reply};
use crate::support::picket::Picket;
use crate::support::resource::{Hold, answer};
use crate::support::wait::{pause, wait_until};

const AWAITING: &str = r#"picket_awaiting_rejoin{lease="leader"}"#;

async fn rejoin(member: &Picket) {
    let ended = member.output(&["rejoin"]).await;
    assert!(ended.status.success(), "{ended:?}");
}

/// As from the start hook of a process that started then.
async fn hook(member: &Picket, started: Moment) -> Reply {
    api(member, "POST", &format!("rejoin?started_ns={}", started.nanos), "").send().await
}

async fn app_livez(member: &Picket) -> u16 {
    member.ask("/app/livez").send().await.status
}

/// Loses the session to a store that does not answer, and opens a new one.
async fn lose_the_session(workers: &Workers, member: &Picket) {
    let blocked = block_store(&workers.site);
    wait_until("the loss", async || member.status().await["session"].is_null()).await;
    drop(blocked);
    wait_until("a new session", async || member.status().await["session"].is_object()).await;
}

#[tokio::test]
async fn a_used_tenure_is_the_last_until_a_rejoin_which_closes_the_old_connections() {
    let workers = Workers::new(SHORT_TTL).await;
    let (a, old) = workers.leader().await;
    let mut connection = Raw::connect(a.host.at(27420)).await;
    connection.send("GET /x HTTP/1.1\r\nHost: reports\r\n\r\n").await;
    assert_eq!(connection.reply().await.status, 404, "a read uses the tenure too");
    assert_eq!((app_livez(&a).await, a.metric(AWAITING).await), (200, 0.0));

    lose_the_session(&workers, &a).await;
    a.wait_for_log("WAITING TO REJOIN").await;
    pause().await;
    workers.assert_blocked(&a).await;
    assert!(a.held("leader").await.is_empty());
    assert_eq!((app_livez(&a).await, a.metric(AWAITING).await), (503, 1.0));

    rejoin(&a).await;
    assert_eq!(connection.read_to_end().await, "");
    assert_eq!((app_livez(&a).await, a.metric(AWAITING).await), (200, 0.0));
    a.wait_for_fence("leader", 0).await;
    assert!(workers.write(&a).await > old);
}

#[tokio::test]
async fn a_restart_of_the_sidecar_alone_gives_no_second_fence() {
    let workers = Workers::new(SHORT_TTL).await;
    let (mut a, old) = workers.leader().await;
    workers.write(&a).await;

    // First by SIGKILL, and then gracefully, with the lease free for the taking.
    a.restart().await;
    let b = workers.standby("b").await;
    b.wait_for_fence("leader", 0).await;
    b.terminate().await;
    a.terminate().await;
    a.restart().await;
    a.wait_for_log("opened a session").await;
    pause().await;
    workers.assert_blocked(&a).await;
    assert_eq!(app_livez(&a).await, 503);

    rejoin(&a).await;
    a.wait_for_fence("leader", 0).await;
    assert!(workers.write(&a).await > old);
}

#[tokio::test]
async fn a_tenure_in_which_nothing_was_sent_does_not_count() {
    let workers = Workers::new(SHORT_TTL).await;
    let (mut a, first) = workers.leader().await;

    lose_the_session(&workers, &a).await;
    let second = a.wait_for_fence("leader", 0).await;
    a.terminate().await;
    a.restart().await;
    let third = a.wait_for_fence("leader", 0).await;

    assert!(first < second && second < third);
    assert_eq!((app_livez(&a).await, workers.write(&a).await), (200, third));
}

#[tokio::test]
async fn a_rejoin_in_a_tenure_waits_for_earlier_writes_and_keeps_the_fence() {
    let workers = Workers::new(LONG_TTL).await;
    let (mut a, fence) = workers.leader().await;
    let hold = workers.resource.hold("/slow");
    let write = workers.call(&a, "PUT", "/slow").spawn();
    workers.resource.wait_for(|it| it.complete).await;
    // As when the application crashes: its write goes on without it.
    write.abort();

    let rejoined = api(&a, "POST", "rejoin", "").spawn();
    pause().await;
    assert!(!rejoined.is_finished());
    drop(hold);
    rejoined.await.unwrap().ok();
    assert_eq!(workers.write(&a).await, fence);

    // A start hook may run after the new process's first request, so the tenure still counts.
    rejoin(&a).await;
    a.terminate().await;
    a.restart().await;
    assert_eq!(app_livez(&a).await, 503);
}

#[tokio::test]
async fn an_unknown_outcome_costs_the_fence_at_the_next_rejoin_and_not_before() {
    let workers = Workers::new(LONG_TTL).await;
    let ((a, old), b) = (workers.leader().await, workers.standby("b").await);
    workers.resource.answer_with(|it| (it.target == "/lost").then(|| answer(504, "")));

    assert_eq!(workers.call(&a, "PUT", "/lost").send().await.status, 504);
    assert_eq!(workers.write(&a).await, old);
    rejoin(&a).await;
    assert!(workers.write(&a).await > old);
    assert!(b.held("leader").await.is_empty());
}

#[tokio::test]
async fn a_write_that_is_never_answered_does_not_hold_a_rejoin_for_ever() {
    let workers =
        Workers::with(LONG_TTL, "url: '$URL', fence: gate, max_request_time: 300ms").await;
    let (a, old) = workers.leader().await;
    let _hold = workers.resource.hold("/slow");
    let _write = tokio::spawn(workers.call(&a, "PUT", "/slow").try_send());
    workers.resource.wait_for(|it| it.complete).await;

    rejoin(&a).await;
    assert!(workers.write(&a).await > old);
}

#[tokio::test]
async fn a_process_that_read_before_its_start_hook_gets_no_other_fence_until_it_is_restarted() {
    for cause in ["an unknown outcome", "a lost session", "a restart of the sidecar"] {
        let workers =
            Workers::new(if cause == "a lost session" { SHORT_TTL } else { LONG_TTL }).await;
        let (mut a, old) = workers.leader().await;
        workers.resource.answer_with(|it| (it.target == "/lost").then(|| answer(504, "")));
        let path = if cause == "an unknown outcome" { "/lost" } else { "/x" };
        workers.call(&a, "PUT", path).send().await;

        let started = Moment::now();
        assert_eq!(workers.call(&a, "GET", "/unset").send().await.status, 404);
        match cause {
            "a lost session" => lose_the_session(&workers, &a).await,
            "a restart of the sidecar" => {
                a.terminate().await;
                a.restart().await;
            }
            _ => {}
        }
        hook(&a, started).await.assert_refused(503, "not-holder");
        // To the command, this test's process is the container's.
        let ended = a.output(&["rejoin", "--post-start"]).await;
        assert!(!ended.status.success() && ended.stderr.contains("Restart it"), "{ended:?}");
        assert_eq!(app_livez(&a).await, 503, "after {cause}");

        // Requests that are refused do not count against the next process.
        let started = Moment::now();
        workers.assert_blocked(&a).await;
        hook(&a, started).await.ok();
        a.wait_for_fence("leader", 0).await;
        assert!(workers.write(&a).await > old, "after {cause}");
    }
}

#[tokio::test]
async fn a_start_hook_that_keeps_the_fence_cuts_nothing_and_one_that_comes_first_may_change_it() {
    let workers = Workers::new(LONG_TTL).await;
    let ((a, old), started) = (workers.leader().await, Moment::now());
    let mut upload = workers.begin_upload(&a).await;
    hook(&a, started).await.ok();
    upload.send("-last").await;
    assert_eq!(upload.reply().await.status, 200);

    let started = Moment::now();
    workers.write(&a).await;
    hook(&a, started).await.ok();
    assert_eq!(workers.write(&a).await, old);

    workers.resource.answer_with(|it| (it.target == "/lost").then(|| answer(504, "")));
    workers.call(&a, "PUT", "/lost").send().await;
    hook(&a, Moment::now()).await.ok();
    assert!(workers.write(&a).await > old);
    hook(&a, Moment { nanos: u64::MAX }).await.assert_refused(400, "bad-request");
}

/// Leaves a write on its way, as a process that crashes does.
async fn crash_in_a_write(workers: &Workers, member: &Picket) -> Hold {
    let hold = workers.resource.hold("/slow");
    let mut connection = Raw::connect(member.host.at(27420)).await;
    connection.send("PUT /slow HTTP/1.1\r\nHost: reports\r\nContent-Length: 3\r\n\r\nold").await;
    workers.resource.wait_for(|it| it.complete).await;
    hold
}

#[tokio::test]
async fn a_restarted_process_is_held_until_its_predecessors_write_has_landed() {
    let workers = Workers::new(LONG_TTL).await;
    let (a, fence) = workers.leader().await;
    let hold = crash_in_a_write(&workers, &a).await;

    let hooked = api(&a, "POST", &format!("rejoin?started_ns={}", Moment::now().nanos), "").spawn();
    a.wait_for_log("a rejoin waits for earlier writes").await;
    let read = workers.call(&a, "GET", "/other").spawn();
    pause().await;
    assert_eq!(workers.resource.arrivals().len(), 1);

    drop(hold);
    hooked.await.unwrap().ok();
    assert_eq!(read.await.unwrap().status, 404);
    assert_eq!(workers.write(&a).await, fence);
}

#[tokio::test]
async fn a_process_that_overtook_its_predecessors_write_before_its_hook_is_restarted() {
    let mut workers = Workers::new(LONG_TTL).await;
    // So that the crash has been noticed once a later request is answered.
    workers.yaml += "\nthreads: 1\n";
    let (a, _) = workers.leader().await;
    let hold = crash_in_a_write(&workers, &a).await;

    let started = Moment::now();
    assert_eq!(workers.call(&a, "GET", "/other").send().await.status, 404);
    drop(hold);
    hook(&a, started).await.assert_refused(503, "not-holder");
    workers.assert_blocked(&a).await;
}

#[tokio::test]
async fn two_sidecars_cannot_share_the_memory_of_one_process() {
    let workers = Workers::new(LONG_TTL).await;
    let _leader = workers.leader().await;
    let twin = workers.site.member("twin", &workers.yaml).env("PICKET_MEMBER", "a");
    let ended = twin.output(&["run"]).await;
    assert_eq!(ended.status.code(), Some(1));
    assert!(ended.stderr.contains("its own state_dir"), "{ended:?}");
}
