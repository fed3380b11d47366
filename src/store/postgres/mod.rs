//! Records in two PostgreSQL tables. A record's version comes from its service's counter.

pub mod connection;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh64::xxh64;

use self::connection::{Connection, Refusal, Server, WRITE, column, literal};
use super::link::Link;
use super::{
    Change, Kind, Name, Record, Store, StoreError, Swap, Version, bounded, keep_following,
};
use crate::config::{Secret, StoreConfig};

const LABEL: &str = "PostgreSQL";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS picket_records (
        service text, kind text, id text, version bigint NOT NULL, value text NOT NULL,
        PRIMARY KEY (service, kind, id),
        UNIQUE (service, version)
    );
    CREATE TABLE IF NOT EXISTS picket_counters (
        service text PRIMARY KEY, version bigint NOT NULL, timeline bigint NOT NULL,
        removals bigint NOT NULL
    );";

const GRANTS: &str = "picket's role needs CREATE on its schema the first time, and then SELECT, \
                      INSERT, UPDATE and DELETE on picket_records and picket_counters";

/// A promoted replica may lack the last grants, but it is on a new timeline. Each timeline
/// therefore starts a new block of this many versions, above any that the lost writes had.
const TIMELINE_BLOCK: u64 = 10_000_000_000_000;

pub struct Postgres {
    server: Arc<Server>,
    link: Link<Connection>,
    /// As an SQL literal.
    service: String,
    channel: String,
}

impl Postgres {
    pub fn new(url: &Secret, config: &StoreConfig, service: &str) -> anyhow::Result<Self> {
        let server = Arc::new(Server::new(url, &config.login, config.tls.as_ref())?);
        Ok(Self {
            server: server.clone(),
            link: Link::new(move |closed| connect_with_tables(server.clone(), closed)),
            service: literal(service),
            channel: format!("picket_{:016x}", xxh64(service.as_bytes(), 0)),
        })
    }

    async fn run(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, StoreError> {
        let call = self.link.call(|connection| async move { connection.run(sql).await });
        bounded(LABEL, async { call.await.map_err(name_grants) }).await
    }

    async fn select(&self, filter: &str) -> Result<Vec<Record>, StoreError> {
        let service = &self.service;
        let columns = "kind, id, version, value";
        let sql =
            format!("SELECT {columns} FROM picket_records WHERE service = {service} AND {filter}");
        Ok(self.run(&sql).await?.iter().filter_map(record).collect())
    }

    /// Advances the counter and then runs `statement`, which returns a version if it applied.
    /// The counter's row lock puts one service's writes in the order of their versions.
    async fn write(&self, statement: &str, removes: bool) -> Result<Swap, StoreError> {
        let Self { service, channel, .. } = self;
        let removals = u8::from(removes);
        let sql = format!(
            "{WRITE}
            WITH server AS (
                SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint AS timeline
            )
            INSERT INTO picket_counters AS old
            SELECT {service}, 1 + greatest(
                (timeline - 1) * {TIMELINE_BLOCK},
                (SELECT max(version) FROM picket_records WHERE service = {service})
            ), timeline, 0 FROM server
            ON CONFLICT (service) DO UPDATE SET
                version = 1 + CASE WHEN excluded.timeline = old.timeline THEN old.version
                    ELSE (old.version / {TIMELINE_BLOCK} + greatest(1, excluded.timeline - old.timeline))
                        * {TIMELINE_BLOCK} END,
                timeline = excluded.timeline,
                removals = old.removals + {removals};
            NOTIFY {channel};
            WITH next AS (SELECT version FROM picket_counters WHERE service = {service})
            {statement} RETURNING version"
        );
        let version = self.run(&sql).await?.first().and_then(|row| column(row, 0).ok());
        Ok(version.map_or(Swap::Conflict, Swap::Done))
    }

    fn at_version(&self, name: &Name, version: Version) -> String {
        format!("service = {} AND {} AND version = {version}", self.service, named(name))
    }
}

async fn connect_with_tables(
    server: Arc<Server>,
    closed: CancellationToken,
) -> anyhow::Result<Connection> {
    let connection = server.connect(closed).await?;
    // Even IF NOT EXISTS needs the right to create, and fails where two run at once.
    let missing = "SELECT WHERE to_regclass('picket_records') IS NULL OR to_regclass('picket_counters') IS NULL";
    if !connection.run(missing).await?.is_empty() {
        let create =
            format!("{WRITE} SELECT pg_advisory_xact_lock(hashtext('picket_records')); {SCHEMA}");
        connection.run(&create).await.map_err(name_grants)?;
    }
    Ok(connection)
}

fn name_grants(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().map(|refusal: &Refusal| &refusal.code) {
        Some(&SqlState::INSUFFICIENT_PRIVILEGE | &SqlState::INVALID_SCHEMA_NAME) => {
            error.context(GRANTS)
        }
        _ => error,
    }
}

fn named(name: &Name) -> String {
    format!("kind = '{}' AND id = {}", name.kind.as_str(), literal(&name.id))
}

fn record(row: &SimpleQueryRow) -> Option<Record> {
    let name = Name::parse(row.get(0)?, row.get(1)?)?;
    Some(Record { name, version: column(row, 2).ok()?, value: row.get(3)?.to_owned() })
}

#[async_trait]
impl Store for Postgres {
    async fn get(&self, name: &Name) -> Result<Option<Record>, StoreError> {
        Ok(self.select(&named(name)).await?.pop())
    }

    async fn list(&self, kind: Kind) -> Result<Vec<Record>, StoreError> {
        self.select(&format!("kind = '{}'", kind.as_str())).await
    }

    async fn swap(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> Result<Swap, StoreError> {
        let value = literal(value);
        let statement = match expected {
            Some(version) => format!(
                "UPDATE picket_records SET version = (TABLE next), value = {value} WHERE {}",
                self.at_version(name, version)
            ),
            None => format!(
                "INSERT INTO picket_records VALUES ({}, '{}', {}, (TABLE next), {value})
                 ON CONFLICT (service, kind, id) DO NOTHING",
                self.service,
                name.kind.as_str(),
                literal(&name.id)
            ),
        };
        self.write(&statement, false).await
    }

    async fn delete(&self, name: &Name, expected: Version) -> Result<bool, StoreError> {
        let delete =
            format!("DELETE FROM picket_records WHERE {}", self.at_version(name, expected));
        Ok(self.write(&delete, true).await? != Swap::Conflict)
    }

    async fn watch(&self, changes: mpsc::Sender<Change>) {
        let follow = || self.link.follow(|connection| self.follow(connection, &changes));
        keep_following(&changes, follow).await;
    }
}
