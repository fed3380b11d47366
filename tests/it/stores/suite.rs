//! What the protocol relies on, whatever the store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use picket::config::StoreConfig;
use picket::store::{self, Change, Kind, Name, Record, Store, Swap};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::support::store::{PATIENCE, put, shard, unique};

/// Opens a store for the service of that name.
pub type Open<'a> = &'a dyn Fn(&str) -> Arc<dyn Store>;

/// The cases share one server, and each has a service of its own.
pub async fn run(open: Open<'_>) {
    let service = || Service { open, name: unique("service-") };
    a_swap_needs_the_expected_version(&service()).await;
    a_delete_needs_the_expected_version(&service()).await;
    versions_rise_across_deletion_and_equal_values(&service()).await;
    one_of_many_racing_members_wins(&service()).await;
    services_kinds_and_odd_names_stay_apart(&service()).await;
    a_list_is_complete_beyond_one_page(&service()).await;
    a_dropped_call_spoils_no_later_one(&service()).await;
    a_watch_tells_of_writes_and_removals(&service()).await;
}

pub async fn run_with(config: &StoreConfig) {
    run(&|service| store::open(config, service).unwrap()).await;
}

pub fn member(config: &StoreConfig) -> Arc<dyn Store> {
    store::open(config, "jobs").unwrap()
}

/// The text of the error that a read gets.
pub async fn refusal(store: &dyn Store) -> String {
    store.list(Kind::Shard).await.expect_err("the store let it in").0
}

struct Service<'a> {
    open: Open<'a>,
    name: String,
}

impl Service<'_> {
    fn member(&self) -> Arc<dyn Store> {
        (self.open)(&self.name)
    }
}

/// A watch that has started to follow its store.
pub struct Watch {
    changes: mpsc::Receiver<Change>,
    task: tokio::task::JoinHandle<()>,
}

impl Watch {
    pub async fn start(store: Arc<dyn Store>) -> Self {
        let (sender, changes) = mpsc::channel(16);
        let task = tokio::spawn(async move { store.watch(sender).await });
        let mut watch = Self { changes, task };
        assert_eq!(watch.next().await, Change::Unknown);
        watch
    }

    /// Writes until a write comes back as a hint, which one made while it reconnects need not.
    pub async fn assert_follows(&mut self, writer: &dyn Store) {
        let follows = async {
            loop {
                let name = shard(&unique("probe-"));
                put(writer, &name, None, "{}").await;
                while let Ok(change) = timeout(Duration::from_millis(500), self.next()).await {
                    if matches!(change, Change::Written(record) if record.name == name) {
                        return;
                    }
                }
            }
        };
        timeout(PATIENCE, follows).await.expect("the watch did not come back");
    }

    pub async fn next(&mut self) -> Change {
        timeout(PATIENCE, self.changes.recv()).await.expect("no hint came").unwrap()
    }
}

async fn a_swap_needs_the_expected_version(service: &Service<'_>) {
    let (store, name) = (service.member(), shard("jobs.0"));
    assert_eq!(store.get(&name).await, Ok(None));
    assert_eq!(store.swap(&name, Some(1), "{}").await, Ok(Swap::Conflict));
    let first = put(&*store, &name, None, r#"{"n":1}"#).await;
    assert_eq!(store.swap(&name, None, "{}").await, Ok(Swap::Conflict));
    let value = r#"{"member":"it's \"é\"\\","ttl_ms":1500}"#;
    let version = put(&*store, &name, Some(first), value).await;
    assert_eq!(store.swap(&name, Some(first), "{}").await, Ok(Swap::Conflict));
    let expected = Record { name: name.clone(), version, value: value.to_owned() };
    assert_eq!(service.member().get(&name).await, Ok(Some(expected)));
}

async fn a_delete_needs_the_expected_version(service: &Service<'_>) {
    let (store, name) = (service.member(), shard("jobs.0"));
    let first = put(&*store, &name, None, "{}").await;
    let second = put(&*store, &name, Some(first), r#"{"n":2}"#).await;
    assert_eq!(store.delete(&name, first).await, Ok(false));
    assert_eq!(store.delete(&name, second).await, Ok(true));
    assert_eq!(store.delete(&name, second).await, Ok(false));
    assert_eq!(store.swap(&name, Some(second), "{}").await, Ok(Swap::Conflict));
    assert_eq!(store.get(&name).await, Ok(None));
}

async fn versions_rise_across_deletion_and_equal_values(service: &Service<'_>) {
    let (store, name) = (service.member(), shard("jobs.0"));
    let first = put(&*store, &name, None, "{}").await;
    let second = put(&*store, &name, Some(first), "{}").await;
    assert_eq!(store.delete(&name, second).await, Ok(true));
    let third = put(&*service.member(), &name, None, "{}").await;
    assert!(0 < first && first < second && second < third, "{first}, {second}, {third}");
    assert_eq!(store.swap(&name, Some(second), "{}").await, Ok(Swap::Conflict));
}

async fn one_of_many_racing_members_wins(service: &Service<'_>) {
    let members: Vec<_> = (0..6).map(|_| service.member()).collect();
    let (name, mut expected) = (shard("jobs.0"), None);
    for _ in 0..10 {
        let swaps = join_all(members.iter().map(|store| store.swap(&name, expected, "{}"))).await;
        let won = swaps.into_iter().map(Result::unwrap).filter(|swap| *swap != Swap::Conflict);
        let won: Vec<_> = won.collect();
        let [Swap::Done(version)] = won[..] else { panic!("winners: {won:?}") };
        assert!(Some(version) > expected);
        expected = Some(version);
    }
}

async fn services_kinds_and_odd_names_stay_apart(service: &Service<'_>) {
    let store = service.member();
    let long = "x".repeat(300);
    let mut ids = ["a-b", "a_b", "A_b", "a.b", "a/b", "é %'", "-", &long, &format!("{long}y")]
        .map(str::to_owned);
    ids.sort();
    for id in &ids {
        put(&*store, &shard(id), None, "{}").await;
    }
    put(&*store, &Name { kind: Kind::Shape, id: "a-b".into() }, None, "{}").await;
    for suffix in ["x", "/shard", ".shard", "_É"] {
        let other = (service.open)(&format!("{}{suffix}", service.name));
        assert_eq!(other.list(Kind::Shard).await, Ok(vec![]));
        put(&*other, &shard("b"), None, "{}").await;
    }
    let listed = store.list(Kind::Shard).await.unwrap();
    let mut listed: Vec<_> = listed.into_iter().map(|record| record.name.id).collect();
    listed.sort();
    assert_eq!(listed, ids);
    assert_eq!(store.list(Kind::Session).await, Ok(vec![]));
}

async fn a_list_is_complete_beyond_one_page(service: &Service<'_>) {
    let store = &*service.member();
    let write = |number| async move {
        let name = shard(&format!("jobs.{number}"));
        let version = put(store, &name, None, "{}").await;
        Record { name, version, value: "{}".into() }
    };
    let mut records = Vec::new();
    for first in (0..300).step_by(20) {
        records.extend(join_all((first..first + 20).map(write)).await);
    }
    let mut listed = store.list(Kind::Shard).await.unwrap();
    listed.sort_by_key(|record| record.version);
    records.sort_by_key(|record| record.version);
    assert_eq!(listed, records);
}

async fn a_dropped_call_spoils_no_later_one(service: &Service<'_>) {
    let (store, name) = (service.member(), shard("jobs.0"));
    let mut version = None;
    for round in 0..10 {
        let _ = store.swap(&shard(&format!("dropped.{round}")), None, "{}").now_or_never();
        version = Some(put(&*store, &name, version, "{}").await);
    }
    assert_eq!(store.get(&name).await.unwrap().map(|record| record.version), version);
}

async fn a_watch_tells_of_writes_and_removals(service: &Service<'_>) {
    let (store, name) = (service.member(), shard("jobs.0"));
    let mut watch = Watch::start(service.member()).await;
    put(&*(service.open)(&unique("other-")), &name, None, "{}").await;
    let version = put(&*store, &name, None, r#"{"n":1}"#).await;
    let record = Record { name: name.clone(), version, value: r#"{"n":1}"#.into() };
    assert_eq!(watch.next().await, Change::Written(record));
    assert_eq!(store.delete(&name, version).await, Ok(true));
    let hint = watch.next().await;
    assert!([Change::Removed(name), Change::Unknown].contains(&hint), "{hint:?}");
    drop(watch.changes);
    timeout(PATIENCE, watch.task).await.expect("the watch outlived its channel").unwrap();
}
