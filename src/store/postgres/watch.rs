//! Follows the records: woken by `NOTIFY`, or by a timer where a pooler passes none on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, column};
use super::{LABEL, Postgres};
use crate::store::{Change, Version, bounded};

/// The least time between reads, so that many members' renewals share one.
const NOTIFIED_PAUSE: Duration = Duration::from_millis(10);
const POOLED_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

struct Position {
    version: Version,
    removals: u64,
    /// The server process that answered.
    process: u32,
}

impl Postgres {
    pub(super) async fn follow(
        &self,
        connection: Arc<Connection>,
        changes: &mpsc::Sender<Change>,
    ) -> anyhow::Result<()> {
        let mut listening = bounded(LABEL, self.seems_unpooled(&connection)).await?;
        if listening {
            self.run(&format!("LISTEN {}", self.channel)).await?;
        }
        let mut seen = self.position().await?;
        changes.send(Change::Unknown).await?;
        loop {
            let notified = connection.notified.notified();
            let now = self.position().await?;
            if now.version > seen.version {
                let (from, to) = (seen.version, now.version);
                let range = format!("version > {from} AND version <= {to} ORDER BY version");
                for record in self.select(&range).await? {
                    changes.send(Change::Written(record)).await?;
                }
            }
            if now.version < seen.version || now.removals != seen.removals {
                changes.send(Change::Unknown).await?;
            }
            // A busy pool can pass for none by chance, but not for long.
            listening &= now.process == seen.process;
            seen = now;
            sleep(if listening { NOTIFIED_PAUSE } else { POOLED_PAUSE }).await;
            if listening {
                let _ = timeout(LONGEST_SILENCE, notified).await;
            }
        }
    }

    async fn position(&self) -> anyhow::Result<Position> {
        let sql = format!(
            "SELECT coalesce(max(version), 0), coalesce(max(removals), 0), pg_backend_pid()
             FROM picket_counters WHERE service = {}",
            self.service
        );
        let row = self.run(&sql).await?.pop().context("no row")?;
        Ok(Position {
            version: column(&row, 0)?,
            removals: column(&row, 1)?,
            process: column(&row, 2)?,
        })
    }

    /// Whether `ours` keeps one server process to itself. A pooler moves it to another between
    /// transactions, or lends that process to a second client.
    async fn seems_unpooled(&self, ours: &Connection) -> anyhow::Result<bool> {
        let other = self.server.clone().connect(CancellationToken::new()).await?;
        let mut processes = Vec::new();
        for connection in [ours, &other, &other, ours, ours] {
            let row = connection.run("SELECT pg_backend_pid()").await?.pop().context("no row")?;
            processes.push(column::<u32>(&row, 0)?);
        }
        let (a, b) = (processes[0], processes[1]);
        Ok(a != b && processes == [a, b, b, a, a])
    }
}
