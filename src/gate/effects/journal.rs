//! The effects on disk, in SQLite. One thread does the work, and all who wait share one sync.
//!
//! Ages count the time for which gates have run on this file. A wall clock could jump ahead, and
//! expire ids early.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, ensure};
use rusqlite::{Connection, OptionalExtension, Row, params};
use tokio::sync::oneshot;

use super::answer::{Answer, from_lines, to_lines};
use super::identity::{Hash, Identity};
use crate::clock::Moment;
use crate::config::EffectLimits;
use crate::metrics;

const FORMAT: u32 = 1;
/// A start has no `status`, and an answer that was too large to keep has no `headers`.
const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE effects (
        id BLOB PRIMARY KEY, digest BLOB NOT NULL, at_ms INTEGER NOT NULL,
        status INTEGER, headers BLOB, body BLOB, trailers BLOB
    );
    CREATE INDEX effects_by_age ON effects (at_ms);
    CREATE TABLE clock AS SELECT 0 AS now_ms;
    PRAGMA user_version = 1;
    COMMIT;";
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA cache_size = -512; PRAGMA journal_size_limit = 4194304;";
const MOST_JOBS_A_SYNC: usize = 256;
/// Keeps a batch short after a pause in traffic, and still outruns new effects.
const MOST_EXPIRED_A_SYNC: u32 = 1024;
const IDLE_SWEEP: Duration = Duration::from_secs(60);

pub enum Found {
    /// The start is now on disk.
    Nothing,
    NoRoom,
    OtherDigest,
    Start,
    Status(u16),
    Answer(Box<Answer>),
}

/// The cause is in the log.
pub struct Failed;

/// Does its work, and returns how to tell its caller once that is on disk.
type Job = Box<dyn FnOnce(&Batch<'_>) -> anyhow::Result<Box<dyn FnOnce()>> + Send>;

pub struct Journal(mpsc::Sender<Job>);

struct Batch<'a> {
    database: &'a Connection,
    limits: EffectLimits,
    now_ms: i64,
}

impl Journal {
    pub fn open(path: &Path, limits: EffectLimits) -> anyhow::Result<Self> {
        crate::gate::open_private(path)?;
        let (database, age) =
            connect(path).with_context(|| format!("cannot use {}", path.display()))?;
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("effects".into());
        thread.spawn(move || work(database, age, limits, &queue))?;
        Ok(Self(jobs))
    }

    pub async fn begin(&self, identity: Identity) -> Result<Found, Failed> {
        self.run(move |batch| {
            if let Some(found) = batch.find(identity)? {
                return Ok(found);
            }
            // The last tenth is for the answers of those that have begun.
            if batch.used_bytes()? > batch.limits.max_disk_bytes / 10 * 9 {
                return Ok(Found::NoRoom);
            }
            batch.put(identity, None, None).map(|()| Found::Nothing)
        })
        .await
    }

    pub async fn finish(
        &self,
        identity: Identity,
        status: u16,
        answer: Option<Answer>,
    ) -> Result<(), Failed> {
        self.run(move |batch| {
            let room = batch.limits.max_disk_bytes.saturating_sub(batch.used_bytes()?);
            batch.put(identity, Some(status), answer.filter(|it| (it.body.len() as u64) < room))
        })
        .await
    }

    pub async fn forget(&self, identity: Identity) -> Result<(), Failed> {
        self.run(move |batch| batch.execute("DELETE FROM effects WHERE id = ?", [identity.id]))
            .await
    }

    pub async fn any_kept(&self) -> Result<bool, Failed> {
        let any = "SELECT EXISTS (SELECT 1 FROM effects WHERE at_ms > ?)";
        self.run(|batch| Ok(batch.database.query_row(any, [batch.expired()], |row| row.get(0))?))
            .await
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Batch<'_>) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Failed> {
        let (tell, told) = oneshot::channel();
        let job: Job = Box::new(|batch| {
            let result = job(batch)?;
            Ok(Box::new(|| drop(tell.send(result))))
        });
        self.0.send(job).map_err(|_| Failed)?;
        told.await.map_err(|_| Failed)
    }
}

/// The database, and where its clock stood.
fn connect(path: &Path) -> anyhow::Result<(Connection, i64)> {
    let database = Connection::open(path)?;
    database.execute_batch(SETTINGS)?;
    let format: u32 = database.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    ensure!(format <= FORMAT, "it has the newer format {format}: upgrade picket");
    if format == 0 {
        database.execute_batch(SCHEMA)?;
    }
    let age = database.query_row("SELECT now_ms FROM clock", [], |row| row.get(0))?;
    Ok((database, age))
}

fn work(mut database: Connection, age: i64, limits: EffectLimits, queue: &mpsc::Receiver<Job>) {
    let (started, mut wait) = (Moment::now(), Duration::ZERO);
    loop {
        let first = match queue.recv_timeout(std::mem::replace(&mut wait, IDLE_SWEEP)) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let jobs: Vec<_> =
            first.into_iter().chain(queue.try_iter()).take(MOST_JOBS_A_SYNC).collect();
        let commit = || {
            let transaction = database.transaction()?;
            let now_ms = age + (Moment::now() - started).as_millis() as i64;
            let batch = Batch { database: &transaction, limits, now_ms };
            batch.sweep()?;
            let done = jobs.into_iter().map(|job| job(&batch)).collect::<Result<Vec<_>, _>>()?;
            metrics::GATE_EFFECT_BYTES.set(batch.used_bytes()? as i64);
            transaction.commit()?;
            anyhow::Ok(done)
        };
        match commit() {
            Ok(done) => done.into_iter().for_each(|tell| tell()),
            Err(error) => tracing::error!("cannot record effects in state_dir: {error:#}"),
        }
    }
}

impl Batch<'_> {
    fn expired(&self) -> i64 {
        self.now_ms.saturating_sub_unsigned(self.limits.keep.as_millis() as u64)
    }

    fn sweep(&self) -> anyhow::Result<()> {
        // With nothing to age, an idle gate leaves its disk alone.
        self.execute(
            "UPDATE clock SET now_ms = ? WHERE EXISTS (SELECT 1 FROM effects)",
            [self.now_ms],
        )?;
        self.execute(
            "DELETE FROM effects WHERE rowid IN (SELECT rowid FROM effects WHERE at_ms <= ? LIMIT ?)",
            params![self.expired(), MOST_EXPIRED_A_SYNC],
        )
    }

    fn find(&self, identity: Identity) -> anyhow::Result<Option<Found>> {
        let mut select = self.database.prepare_cached(
            "SELECT digest, status, headers, body, trailers FROM effects WHERE id = ? AND at_ms > ?",
        )?;
        let key = params![identity.id, self.expired()];
        select.query_row(key, |row| Ok(found(row, identity.digest))).optional()?.transpose()
    }

    fn put(&self, it: Identity, status: Option<u16>, answer: Option<Answer>) -> anyhow::Result<()> {
        let answer = answer.as_ref();
        let (headers, body) = answer.map(|it| (to_lines(&it.headers), &it.body[..])).unzip();
        let trailers = answer.and_then(|it| it.trailers.as_ref()).map(to_lines);
        self.execute(
            "REPLACE INTO effects VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![it.id, it.digest, self.now_ms, status, headers, body, trailers],
        )
    }

    fn used_bytes(&self) -> anyhow::Result<u64> {
        let mut select = self.database.prepare_cached(
            "SELECT (page_count - freelist_count) * page_size
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
        )?;
        Ok(select.query_row([], |row| row.get::<_, i64>(0))?.try_into()?)
    }

    fn execute(&self, statement: &str, values: impl rusqlite::Params) -> anyhow::Result<()> {
        self.database.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }
}

fn found(row: &Row<'_>, digest: Hash) -> anyhow::Result<Found> {
    let blob = |column| row.get::<_, Option<Vec<u8>>>(column);
    Ok(match (row.get::<_, Option<u16>>("status")?, blob("headers")?) {
        _ if row.get::<_, Hash>("digest")? != digest => Found::OtherDigest,
        (None, _) => Found::Start,
        (Some(status), None) => Found::Status(status),
        (Some(status), Some(headers)) => Found::Answer(Box::new(Answer {
            status: status.try_into()?,
            headers: from_lines(&headers)?,
            body: blob("body")?.unwrap_or_default().into(),
            trailers: blob("trailers")?.as_deref().map(from_lines).transpose()?,
        })),
    })
}
