//! Tells each database of a new fence, before any work runs under it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use crate::config::Config;
use crate::fence::{Fence, shard_name};
use crate::random;
use crate::store::bounded;
use crate::store::link::Link;
use crate::store::postgres::connection::{Connection, Refusal, Server, WRITE, column, literal};

/// How long transactions under the old fence have to finish, before they are ended.
const GRACE: Duration = Duration::from_millis(500);

/// The marks of all resources with `fence: sql`.
pub struct Marks {
    service: String,
    /// Tells this process's repeat of a raise from another's grant of the same fence.
    id: String,
    databases: Vec<Database>,
}

struct Database {
    label: String,
    lease: usize,
    lease_name: String,
    /// Raises take turns, so that each knows how much of its grace is left when it is sent.
    link: Mutex<Link<Connection>>,
}

impl Marks {
    /// Connects to nothing yet.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut databases = Vec::new();
        for (resource, url) in super::databases(config) {
            let label = format!("resource {}", resource.name);
            let server = Server::new(url, &resource.login, resource.tls.as_ref());
            let server = Arc::new(server.context(label.clone())?);
            databases.push(Database {
                label,
                lease: resource.lease,
                lease_name: config.leases[resource.lease].name.clone(),
                link: Mutex::new(Link::new(move |closed| server.clone().connect(closed))),
            });
        }
        let id = hex::encode(random::bytes::<8>());
        Ok(Self { service: config.service.clone(), id, databases })
    }

    /// Shuts out lower fences in each database of the lease. Await it between a grant and its use.
    /// It ends in bounded time, may be dropped, and may be repeated after an error.
    pub async fn raise(&self, lease: usize, shard: u32, fence: Fence) -> anyhow::Result<()> {
        let databases = self.databases.iter().filter(|database| database.lease == lease);
        let raise = |database| self.raise_in(database, shard, fence);
        try_join_all(databases.map(|database| bounded(&database.label, raise(database)))).await?;
        Ok(())
    }

    async fn raise_in(&self, database: &Database, shard: u32, fence: Fence) -> anyhow::Result<()> {
        let asked = Instant::now();
        let shard = shard_name(&self.service, &database.lease_name, shard);
        let link = database.link.lock().await;
        let sql = &format!(
            "{WRITE} SELECT fence, raised_by FROM picket.raise_mark({}, {fence}, '{}', {})",
            literal(&shard),
            self.id,
            GRACE.saturating_sub(asked.elapsed()).as_millis(),
        );
        let rows = link.call(|connection| async move { connection.run(sql).await }).await;
        let rows = rows.map_err(name_the_way_out)?;
        let row = rows.first().context("picket.raise_mark gave no answer")?;
        let mark: Fence = column(row, 0)?;
        ensure!(
            mark == fence && row.get(1) == Some(&self.id),
            "it has seen fence {mark} of {shard}, so fence {fence} cannot be used; if the store \
             was restored or replaced, add {mark} or more to store.fence_offset"
        );
        Ok(())
    }
}

fn name_the_way_out(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().map(|refusal: &Refusal| &refusal.code) {
        Some(&SqlState::INVALID_SCHEMA_NAME | &SqlState::UNDEFINED_FUNCTION) => {
            error.context("run the output of `picket sql` in this database")
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => error.context(
            "picket's role needs EXECUTE on picket.raise_mark, and that function's owner needs \
             pg_signal_backend to end a frozen client's transaction",
        ),
        _ => error,
    }
}
