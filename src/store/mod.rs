//! What picket needs of a lease store: reads, compare-and-swap, and a hint of changes.

mod etcd;
mod kubernetes;
pub(crate) mod link;
pub(crate) mod postgres;
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;

pub use self::kubernetes::Kubernetes;
use crate::config::{StoreConfig, StoreUrl};

/// The longest that any call takes.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How many records are fetched at once, which bounds the memory that an answer takes.
const PAGE: u64 = 256;

/// The store's own number for a write. Every write of a record has a higher one than all earlier
/// writes of that name, even where the record was deleted in between.
pub type Version = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Named for the session's id.
    Session,
    /// Named `LEASE.SHARD`.
    Shard,
    /// A lease's shape, named for the lease.
    Shape,
    /// Named for the resource that the gate serves.
    Gate,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Session, Self::Shard, Self::Shape, Self::Gate];

    /// How stores spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Shard => "shard",
            Self::Shape => "shape",
            Self::Gate => "gate",
        }
    }
}

/// A record's name within its service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub kind: Kind,
    pub id: String,
}

impl Name {
    /// `None` for a kind that only a later release knows.
    fn parse(kind: &str, id: &str) -> Option<Self> {
        let kind = Kind::ALL.into_iter().find(|known| known.as_str() == kind)?;
        Some(Self { kind, id: id.to_owned() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub name: Name,
    pub version: Version,
    /// A JSON object. Where it has `member` and `ttl_ms`, a store may show them to people too.
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swap {
    Done(Version),
    /// The record was not at the expected version, and this call changed nothing.
    Conflict,
}

/// A hint from a watch. Hints may be lost, late or repeated: polling alone must be correct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Written(Record),
    Removed(Name),
    /// Something may have changed: read again.
    Unknown,
}

/// The call may or may not have taken effect, and may still. The text names the cause and the
/// way out, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// One service's records. Reads are linearizable, no call is repeated behind the caller's back,
/// every call ends in bounded time, and a call's future may be dropped at any point.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, name: &Name) -> Result<Option<Record>, StoreError>;

    async fn list(&self, kind: Kind) -> Result<Vec<Record>, StoreError>;

    /// Writes `value` if the record is at `expected`, or is absent where that is `None`.
    async fn swap(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> Result<Swap, StoreError>;

    /// Whether this call removed the record, which it does only at `expected`.
    async fn delete(&self, name: &Name, expected: Version) -> Result<bool, StoreError>;

    /// Sends hints until `changes` is closed, and reconnects by itself. Each time that it starts
    /// to follow the store it sends [`Change::Unknown`].
    async fn watch(&self, changes: mpsc::Sender<Change>);
}

/// Does not wait for the store, which may be down. Call it on the runtime that will use the store.
pub fn open(config: &StoreConfig, service: &str) -> anyhow::Result<Arc<dyn Store>> {
    Ok(match &config.url {
        StoreUrl::Sqlite(path) => Arc::new(sqlite::Sqlite::new(path, service)),
        StoreUrl::Kubernetes { namespace } => {
            Arc::new(Kubernetes::new(None, namespace.clone(), service))
        }
        StoreUrl::Etcd(endpoints) => Arc::new(etcd::Etcd::new(endpoints, config, service)?),
        StoreUrl::Postgres(url) => Arc::new(postgres::Postgres::new(url, config, service)?),
    })
}

/// A handle whose calls do not queue behind those of `first`. SQLite gets none of its own: one
/// process's connections share a mapping of the log's index, and would keep a deleted one in use.
pub fn open_second(
    first: &Arc<dyn Store>,
    config: &StoreConfig,
    service: &str,
) -> anyhow::Result<Arc<dyn Store>> {
    match config.url {
        StoreUrl::Sqlite(_) => Ok(first.clone()),
        _ => open(config, service),
    }
}

/// Ends `call` after [`CALL_TIMEOUT`], and says in its error which store it went to.
pub(crate) async fn bounded<T>(
    store: &str,
    call: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, StoreError> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(result) => result.map_err(|error| StoreError(format!("{store}: {error:#}"))),
        Err(_) => Err(StoreError(format!("{store}: no answer within {CALL_TIMEOUT:?}"))),
    }
}

/// Runs `follow` again whenever it ends, after a pause with jitter, until `changes` is closed.
async fn keep_following<F: Future<Output = anyhow::Result<()>>>(
    changes: &mpsc::Sender<Change>,
    follow: impl Fn() -> F,
) {
    const SHORTEST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(2);
    let again_and_again = async {
        let mut pause = SHORTEST;
        loop {
            let started = tokio::time::Instant::now();
            if let Err(error) = follow().await {
                tracing::debug!("the store's watch ended: {error:#}");
            }
            pause =
                if started.elapsed() > CALL_TIMEOUT { SHORTEST } else { LONGEST.min(pause * 2) };
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    };
    tokio::select! {
        () = changes.closed() => {}
        () = again_and_again => {}
    }
}
