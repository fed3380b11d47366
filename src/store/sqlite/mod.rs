//! Records in an SQLite file, for the members on one host.

mod database;

use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use rusqlite::ErrorCode;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use self::database::{Database, Slot};
use super::{
    CALL_TIMEOUT, Change, Kind, Name, Record, Store, StoreError, Swap, Version, bounded,
    keep_following,
};

pub struct Sqlite {
    label: String,
    path: PathBuf,
    slot: Arc<Mutex<Slot>>,
    /// How many writes have asked for a sync, and how many of them are on disk.
    unsynced: AtomicU64,
    synced: Mutex<u64>,
}

impl Sqlite {
    pub fn new(path: &Path, service: &str) -> Self {
        Self {
            label: format!("SQLite file {}", path.display()),
            path: path.to_owned(),
            slot: Arc::new(Mutex::new(Slot::new(path, service))),
            unsynced: AtomicU64::new(0),
            synced: Mutex::new(0),
        }
    }

    /// Runs `job` off the runtime. Waits for a locked file here and not inside SQLite, so that
    /// reads go on meanwhile and a dropped call stops trying.
    async fn run<T: Send + 'static>(
        &self,
        job: impl Fn(&mut Database) -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<T> {
        let job = Arc::new(job);
        let started = Instant::now();
        loop {
            let (mut slot, job) = (self.slot.clone().lock_owned().await, job.clone());
            match spawn_blocking(move || slot.run(&*job)).await? {
                Err(error) if is_locked(&error) => ensure!(
                    started.elapsed() < CALL_TIMEOUT / 2,
                    "another process keeps it locked; if that one is frozen, thaw it or end it"
                ),
                result => return result,
            }
            tokio::time::sleep((started.elapsed() / 8).min(Duration::from_millis(50))).await;
        }
    }

    /// Puts earlier commits on disk. It holds no lock on the file, so a process that freezes
    /// in this, the slow part of a write, holds nobody up. Writes that wait together share a sync.
    async fn sync(&self) -> anyhow::Result<()> {
        let ticket = self.unsynced.fetch_add(1, Ordering::SeqCst) + 1;
        let mut synced = self.synced.lock().await;
        if *synced < ticket {
            let covered = self.unsynced.load(Ordering::SeqCst);
            let log = self.run(|database| Ok(database.log()?)).await?;
            spawn_blocking(move || log.sync_data()).await?.context("cannot sync its log")?;
            *synced = covered;
        }
        Ok(())
    }

    async fn follow(&self, changes: &mpsc::Sender<Change>) -> anyhow::Result<()> {
        let mut seen = self.run(|database| database.position()).await?;
        let bell = Bell::new(&self.path.canonicalize()?)?;
        changes.send(Change::Unknown).await?;
        loop {
            let (position, news) = self.run(move |database| database.changes_since(seen)).await?;
            seen = position;
            for change in news {
                changes.send(change).await?;
            }
            bell.rung().await?;
        }
    }
}

fn is_locked(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    code == Some(ErrorCode::DatabaseBusy)
}

#[async_trait]
impl Store for Sqlite {
    async fn get(&self, name: &Name) -> Result<Option<Record>, StoreError> {
        let name = name.clone();
        bounded(&self.label, self.run(move |database| database.get(&name))).await
    }

    async fn list(&self, kind: Kind) -> Result<Vec<Record>, StoreError> {
        bounded(&self.label, self.run(move |database| database.list(kind))).await
    }

    async fn swap(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> Result<Swap, StoreError> {
        let (kind, name, value) = (name.kind, name.clone(), value.to_owned());
        bounded(&self.label, async {
            let swap = self.run(move |database| database.write(&name, expected, Some(&value)));
            let swap = swap.await?;
            // No session outlives a power cut, so renewals need not wait for the disk.
            if swap != Swap::Conflict && kind != Kind::Session {
                self.sync().await?;
            }
            Ok(swap)
        })
        .await
    }

    async fn delete(&self, name: &Name, expected: Version) -> Result<bool, StoreError> {
        let name = name.clone();
        let delete = self.run(move |database| database.write(&name, Some(expected), None));
        Ok(bounded(&self.label, delete).await? != Swap::Conflict)
    }

    async fn watch(&self, changes: mpsc::Sender<Change>) {
        keep_following(&changes, || self.follow(&changes)).await;
    }
}

/// Rings after each commit (see [`Database::log`]), and when a file is removed or replaced.
struct Bell {
    events: Receiver,
    file_name: Vec<u8>,
}

impl Bell {
    fn new(path: &Path) -> anyhow::Result<Self> {
        let (folder, file_name) = path.parent().zip(path.file_name()).context("not a file")?;
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let flags = WatchFlags::CLOSE_WRITE | WatchFlags::DELETE | WatchFlags::MOVE;
        inotify::add_watch(&events, folder, flags)?;
        let events = Receiver::from_owned_fd_unchecked(events)?;
        Ok(Self { events, file_name: file_name.as_bytes().to_vec() })
    }

    async fn rung(&self) -> anyhow::Result<()> {
        let mut rung = false;
        while !rung {
            self.events.readable().await?;
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let mut reader = inotify::Reader::new(&self.events, &mut buffer);
            while let Ok(event) = self.events.try_io(|| Ok(self.concerns(&reader.next()?))) {
                rung |= event.context("its folder is gone, or events were lost")?;
            }
        }
        Ok(())
    }

    fn concerns(&self, event: &inotify::Event) -> Option<bool> {
        Some(event.file_name()?.to_bytes().starts_with(&self.file_name))
    }
}
