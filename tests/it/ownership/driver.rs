//! The driver, on real threads, real time and a real SQLite file.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use picket::clock::Moment;
use picket::ownership::{Driver, Ownership, Placement, Reason, Stance};

use crate::support::store::PATIENCE;

pub struct Member {
    pub ownership: Arc<Ownership>,
    pub driver: Driver,
}

impl Member {
    /// `settings` is a config that lacks only `service` and `member`.
    pub fn start(folder: &Path, name: &str, settings: &str) -> Self {
        let text = format!("service: shop\nmember: {name}\n{settings}");
        let config = picket::config::parse(&text, folder).unwrap();
        let ownership = Arc::new(Ownership::new(&config));
        (0..config.leases.len()).for_each(|lease| ownership.set_stance(lease, Stance::Contend));
        let driver = Driver::start(&config, ownership.clone(), Some(format!("{name}:7410")));
        Self { ownership, driver: driver.unwrap() }
    }

    pub fn holds(&self, lease: usize) -> usize {
        self.ownership.leases[lease].tenures().count()
    }
}

#[track_caller]
pub fn wait_until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test]
async fn a_stop_waits_for_live_work_and_hands_over_without_waiting_for_the_ttl() {
    let folder = tempfile::tempdir().unwrap();
    let settings = "store: {ttl: 1h}\nleases: {handed: {pin: context, budget: {cleanup: 1h}}}";
    let a = Member::start(folder.path(), "a", settings);
    wait_until(|| a.holds(0) == 1);
    let old = a.ownership.leases[0].tenure(0).unwrap();
    let b = Member::start(folder.path(), "b", settings);
    let placement = b.ownership.leases[0].shards[0].subscribe();
    wait_until(|| a.ownership.members.borrow().len() == 2);
    wait_until(|| {
        matches!(&*placement.borrow(), Placement::Remote { peer, fence } if *fence == old.fence
            && peer.address.as_deref() == Some("a:7410") && peer.token == a.ownership.token)
    });

    let work = old.admit(Moment::now()).unwrap();
    let stopping = tokio::spawn(a.driver.stop());
    assert_eq!(old.closed().await, Reason::Shutdown);
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!((old.check(Moment::now()), b.holds(0)), (Ok(()), 0));
    drop(work);
    stopping.await.unwrap();

    wait_until(|| b.holds(0) == 1 && b.ownership.members.borrow().len() == 1);
    assert!(b.ownership.leases[0].tenure(0).unwrap().fence > old.fence);
    let events: Vec<_> = a.ownership.recent_events().iter().map(|event| event.lost).collect();
    assert_eq!(events, [Some(Reason::Shutdown), None]);
    assert!(a.ownership.session.borrow().is_none());
    let metrics = picket::metrics::render();
    for line in [
        r#"picket_grants_total{lease="handed"} 2"#,
        r#"picket_shards_held{lease="handed"} 1"#,
        r#"picket_revocations_total{lease="handed",reason="shutdown"} 1"#,
        r#"picket_revocations_total{lease="handed",reason="expired"} 0"#,
        r#"picket_handoff_seconds_count{lease="handed"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    b.driver.stop().await;
}

#[tokio::test]
async fn an_unknown_outcome_is_granted_afresh() {
    let folder = tempfile::tempdir().unwrap();
    let member = Member::start(folder.path(), "a", "store: {ttl: 1h}\nleases: {jobs: {}}");
    let lease = &member.ownership.leases[0];
    wait_until(|| member.holds(0) == 1);
    let old = lease.tenure(0).unwrap();
    old.close(Reason::UnknownOutcome);
    wait_until(|| lease.tenure(0).is_some_and(|new| new.fence > old.fence));
    assert_eq!(old.end_reason(), Some(Reason::UnknownOutcome));
    member.driver.stop().await;
}

#[tokio::test]
async fn another_shape_is_fatal() {
    let folder = tempfile::tempdir().unwrap();
    let first = Member::start(folder.path(), "a", "leases: {jobs: {shards: 4, pin: context}}");
    wait_until(|| first.holds(0) == 4);
    let odd = Member::start(folder.path(), "b", "leases: {jobs: {shards: 5, pin: context}}");
    assert!(odd.driver.failed().await.to_string().contains("lease jobs has 4 shards"));
    odd.driver.stop().await;
    first.driver.stop().await;
}

#[tokio::test]
async fn a_store_that_is_missing_and_then_locked_is_survived_and_does_not_hold_up_a_stop() {
    let root = tempfile::tempdir().unwrap();
    let settings = "store: {url: 'sqlite:later/picket.db', ttl: 1s}\nleases: {jobs: {}}";
    let member = Member::start(root.path(), "a", settings);
    wait_until(|| member.ownership.store_problem.lock().is_some());
    std::fs::create_dir(root.path().join("later")).unwrap();
    wait_until(|| member.holds(0) == 1 && member.ownership.store_problem.lock().is_none());

    let lock = rusqlite::Connection::open(root.path().join("later/picket.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    wait_until(|| member.holds(0) == 0 && member.ownership.store_problem.lock().is_some());
    lock.execute_batch("ROLLBACK").unwrap();
    wait_until(|| member.holds(0) == 1);

    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    tokio::time::timeout(PATIENCE, member.driver.stop()).await.unwrap();
    assert_eq!(member.ownership.leases[0].tenures().count(), 0);
}

#[tokio::test]
async fn renewals_go_on_while_the_callers_runtime_is_blocked() {
    let folder = tempfile::tempdir().unwrap();
    let settings = "store: {ttl: 1h, renew: 50ms}\nleases: {jobs: {}}";
    let member = Member::start(folder.path(), "a", settings);
    wait_until(|| member.holds(0) == 1);
    let tenure = member.ownership.leases[0].tenure(0).unwrap();
    let first = tenure.deadline.get();
    // This never yields to the test's runtime.
    wait_until(|| tenure.deadline.get() > first + Duration::from_millis(500));
    member.driver.stop().await;
}
