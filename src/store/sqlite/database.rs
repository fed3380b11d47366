//! The blocking half of the SQLite store: the file, its tables and its statements.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, Params, TransactionBehavior, params};

use crate::store::{Change, Kind, Name, Record, Swap, Version};

const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS picket_records (
        service TEXT, kind TEXT, id TEXT, version INTEGER NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (service, kind, id)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS picket_records_by_version ON picket_records (service, version);
    CREATE TABLE IF NOT EXISTS picket_counter AS SELECT 0 AS version, 0 AS last_removal;
    COMMIT;";

/// The connection to whichever file is at the path now.
pub struct Slot {
    path: PathBuf,
    service: String,
    open: Option<Database>,
    /// The last version of a file that was taken away, from which its successor counts on.
    carried: i64,
    replacements: u32,
}

impl Slot {
    pub fn new(path: &Path, service: &str) -> Self {
        let (path, service) = (path.to_owned(), service.to_owned());
        Self { path, service, open: None, carried: 0, replacements: 0 }
    }

    /// SQLite goes on using a file that was deleted or replaced, while newcomers open another and
    /// elect a leader of their own. So a result counts only if the file is in place afterwards.
    pub fn run<T>(
        &mut self,
        job: impl Fn(&mut Database) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if let Some(old) = self.open.take_if(|database| !database.is_in_place()) {
            tracing::warn!("{} was deleted or replaced; opening it afresh", self.path.display());
            self.carried = self.carried.max(old.abandon());
            self.replacements += 1;
        }
        let database = match self.open.take() {
            Some(database) => database,
            None => Database::open(self)?,
        };
        let database = self.open.insert(database);
        let result = job(database);
        ensure!(database.is_in_place(), "it was deleted or replaced during the call");
        result
    }
}

/// How far a watch has read.
#[derive(Clone, Copy)]
pub struct Position {
    replacements: u32,
    version: i64,
    last_removal: i64,
}

pub struct Database {
    connection: Connection,
    service: String,
    replacements: u32,
    /// The database, its write-ahead log and the log's index, as they were when opened.
    files: [(PathBuf, Option<Inode>); 3],
}

type Inode = (u64, u64);

fn inode(path: &Path) -> Option<Inode> {
    path.metadata().ok().map(|meta| (meta.dev(), meta.ino()))
}

impl Database {
    fn open(slot: &Slot) -> anyhow::Result<Self> {
        let connection = Connection::open(&slot.path)
            .context("cannot open it; its folder must exist and be writable")?;
        let database = (slot.path.clone(), inode(&slot.path));
        connection.busy_timeout(Duration::ZERO)?;
        // That checkpoint would lock everybody out for as long as the disk takes.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -128;",
        )?;
        if !connection.table_exists(None, "picket_counter")? {
            connection.execute_batch(SCHEMA)?;
        }
        if slot.carried > 0 {
            let carry = "UPDATE picket_counter SET version = max(version, ?)";
            connection.execute(carry, [slot.carried])?;
        }
        let companion = |suffix| -> io::Result<_> {
            let mut path = slot.path.canonicalize()?.into_os_string();
            path.push(suffix);
            let found = inode(path.as_ref());
            Ok((path.into(), found))
        };
        let files = [database, companion("-wal")?, companion("-shm")?];
        Ok(Self {
            connection,
            service: slot.service.clone(),
            replacements: slot.replacements,
            files,
        })
    }

    fn is_in_place(&self) -> bool {
        self.files.iter().all(|(path, opened)| opened.is_some() && inode(path) == *opened)
    }

    /// Gives the last version, and removes the log, which would corrupt another database.
    fn abandon(self) -> i64 {
        let version = self.position().map_or(0, |position| position.version);
        for (path, opened) in &self.files[1..] {
            if inode(path) == *opened {
                // Another member may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
        version
    }

    /// The write-ahead log, on which SQLite keeps no locks that a close could drop. Closing it
    /// wakes the watchers, who cannot go by SQLite's own writes: those precede the commit.
    pub fn log(&self) -> io::Result<File> {
        File::options().write(true).open(&self.files[1].0)
    }

    pub fn get(&self, name: &Name) -> anyhow::Result<Option<Record>> {
        let key = params![self.service, name.kind.as_str(), name.id];
        Ok(self.select("kind = ? AND id = ?", key)?.pop())
    }

    pub fn list(&self, kind: Kind) -> anyhow::Result<Vec<Record>> {
        self.select("kind = ?", params![self.service, kind.as_str()])
    }

    fn select(&self, filter: &str, values: impl Params) -> anyhow::Result<Vec<Record>> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT kind, id, version, value FROM picket_records WHERE service = ? AND {filter}"
        ))?;
        let mut rows = statement.query(values)?;
        let mut records = Vec::new();
        while let Some(row) = rows.next()? {
            if let Some(name) = Name::parse(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?) {
                let version = row.get::<_, i64>(2)?.try_into()?;
                records.push(Record { name, version, value: row.get(3)? });
            }
        }
        Ok(records)
    }

    /// Removes the record where there is no `value`.
    pub fn write(
        &mut self,
        name: &Name,
        expected: Option<Version>,
        value: Option<&str>,
    ) -> anyhow::Result<Swap> {
        let (service, kind, id) = (&self.service, name.kind.as_str(), &name.id);
        let locked = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found: Option<i64> = locked
            .prepare_cached(
                "SELECT version FROM picket_records WHERE (service, kind, id) = (?, ?, ?)",
            )?
            .query_row(params![service, kind, id], |row| row.get(0))
            .optional()?;
        if found.map(i64::cast_unsigned) != expected {
            return Ok(Swap::Conflict);
        }
        let version: i64 = locked
            .prepare_cached(
                "UPDATE picket_counter
                 SET version = version + 1, last_removal = iif(?, version + 1, last_removal)
                 RETURNING version",
            )?
            .query_row([value.is_none()], |row| row.get(0))?;
        match value {
            Some(value) => locked
                .prepare_cached("REPLACE INTO picket_records VALUES (?, ?, ?, ?, ?)")?
                .execute(params![service, kind, id, version, value])?,
            None => locked
                .prepare_cached("DELETE FROM picket_records WHERE (service, kind, id) = (?, ?, ?)")?
                .execute(params![service, kind, id])?,
        };
        locked.commit()?;
        drop(self.log()?);
        Ok(Swap::Done(version.try_into()?))
    }

    pub fn position(&self) -> anyhow::Result<Position> {
        let (version, last_removal) = self
            .connection
            .prepare_cached("SELECT version, last_removal FROM picket_counter")?
            .query_row([], |row| row.try_into())?;
        Ok(Position { replacements: self.replacements, version, last_removal })
    }

    pub fn changes_since(&self, seen: Position) -> anyhow::Result<(Position, Vec<Change>)> {
        let now = self.position()?;
        ensure!(now.replacements == seen.replacements, "the file is another one now");
        let range = params![self.service, seen.version, now.version];
        let written = self.select("version > ? AND version <= ? ORDER BY version", range)?;
        let removal = (now.last_removal != seen.last_removal).then_some(Change::Unknown);
        Ok((now, written.into_iter().map(Change::Written).chain(removal).collect()))
    }
}
