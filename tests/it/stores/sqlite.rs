use std::fs;
use std::path::PathBuf;

use picket::config::{StoreConfig, StoreUrl};
use picket::store::{Change, Kind, Swap};
use tempfile::TempDir;

use super::suite::{self, Watch, member};
use crate::support::store::{config, put, shard};

fn start() -> (StoreConfig, TempDir) {
    let folder = TempDir::new().unwrap();
    (config(StoreUrl::Sqlite(file(&folder, ""))), folder)
}

fn file(folder: &TempDir, suffix: &str) -> PathBuf {
    folder.path().join(format!("picket.db{suffix}"))
}

#[tokio::test]
async fn sqlite_passes_the_suite() {
    let (config, _folder) = start();
    suite::run_with(&config).await;
}

#[tokio::test]
async fn a_locked_file_fails_writes_but_holds_up_no_read() {
    let (config, folder) = start();
    let (store, name) = (member(&config), shard("jobs.0"));
    let version = put(&*store, &name, None, "{}").await;
    let frozen = rusqlite::Connection::open(file(&folder, "")).unwrap();
    frozen.execute_batch("BEGIN IMMEDIATE").unwrap();

    let mut write = store.swap(&name, Some(version), "{}");
    let newcomer = member(&config);
    tokio::select! {
        biased;
        swap = &mut write => panic!("the write did not wait: {swap:?}"),
        reads = async { (store.get(&name).await, newcomer.get(&name).await) } => {
            assert_eq!(reads.0.unwrap().unwrap().version, version);
            assert_eq!(reads.1.unwrap().unwrap().version, version);
        }
    }
    let error = write.await.unwrap_err();
    assert!(error.0.contains("keeps it locked"), "{error}");
    drop(frozen);
    put(&*store, &name, Some(version), "{}").await;
}

#[tokio::test]
async fn members_meet_in_one_new_file_after_a_deletion_and_versions_go_on_rising() {
    for suffixes in [&[""][..], &["", "-wal", "-shm"], &["-wal"], &["-shm"]] {
        let (config, folder) = start();
        let (old, name) = (member(&config), shard("jobs.0"));
        let before = put(&*old, &name, None, "{}").await;
        suffixes.iter().for_each(|suffix| fs::remove_file(file(&folder, suffix)).unwrap());

        assert_eq!(old.swap(&name, Some(before), "{}").await, Ok(Swap::Conflict), "{suffixes:?}");
        let after = put(&*member(&config), &name, None, "{}").await;
        assert!(after > before, "{suffixes:?}");
        assert_eq!(old.get(&name).await.unwrap().unwrap().version, after);
    }
}

#[tokio::test]
async fn a_replaced_file_wakes_the_watch_and_is_read_as_it_is() {
    let (config, folder) = start();
    let (store, name) = (member(&config), shard("jobs.0"));
    let saved = put(&*store, &name, None, "{}").await;
    let backup = folder.path().join("backup");
    let operator = rusqlite::Connection::open(file(&folder, "")).unwrap();
    operator.execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    drop(operator);
    let lost = put(&*store, &name, Some(saved), "{}").await;
    let mut watch = Watch::start(store.clone()).await;

    fs::rename(backup, file(&folder, "")).unwrap();
    assert_eq!(watch.next().await, Change::Unknown);
    assert_eq!(store.get(&name).await.unwrap().unwrap().version, saved);
    assert!(put(&*store, &name, Some(saved), "{}").await > lost);
}

#[tokio::test]
async fn a_missing_folder_is_named() {
    let (config, folder) = start();
    drop(folder);
    let error = member(&config).list(Kind::Shard).await.unwrap_err();
    assert!(error.0.contains("picket.db: cannot open it; its folder must exist"), "{error}");
}

#[tokio::test]
async fn many_members_may_create_the_file_at_once() {
    for _ in 0..10 {
        let (config, _folder) = start();
        let claim = |_| async { member(&config).swap(&shard("jobs.0"), None, "{}").await.unwrap() };
        let swaps = futures_util::future::join_all((0..8).map(claim)).await;
        assert_eq!(swaps.iter().filter(|swap| **swap != Swap::Conflict).count(), 1);
    }
}
