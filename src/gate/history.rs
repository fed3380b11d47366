//! The store as a gate sees it: with no grant older than one that its `state_dir` has seen.
//!
//! A store that is restored or replaced gives out old fences again, and members that start afresh
//! cannot know. This file can. It is only ever a reason to refuse, so it is not synced: what a power
//! cut leaves of it is still true.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::clock::Moment;
use crate::config::{Config, Resource};
use crate::ownership::records::{self, ShardRecord};
use crate::store::{self, Change, Kind, Name, Record, Store, StoreError, Swap, Version};

/// Each refused request causes a read, so not every read may be logged.
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// A shard's newest fence and its holder, as they lie in the file. Zero is none.
type Grant = [u64; 2];

pub struct History {
    store: Arc<dyn Store>,
    lease: String,
    fence_offset: u64,
    path: PathBuf,
    /// `None` while observing: a trial with the wrong store or offset must leave nothing behind.
    file: Option<File>,
    grants: Mutex<Vec<Grant>>,
    next_report: Mutex<Moment>,
}

impl History {
    pub fn open(
        config: &Config,
        resource: &Resource,
        observe: bool,
    ) -> anyhow::Result<Arc<dyn Store>> {
        let lease = &config.leases[resource.lease];
        let name = format!("gate.{}.{}.{}.fences", resource.name, config.service, lease.name);
        let path = config.state_dir.join(name);
        let (mut file, mut saved) = (super::open_private(&path)?, Vec::new());
        file.read_to_end(&mut saved).with_context(|| format!("cannot read {}", path.display()))?;
        saved.resize(lease.shards as usize * size_of::<Grant>(), 0);
        let words: Vec<_> = saved.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(Arc::new(Self {
            store: store::open(&config.store, &config.service)?,
            lease: lease.name.clone(),
            fence_offset: config.store.fence_offset,
            path,
            file: (!observe).then_some(file),
            grants: Mutex::new(words.as_chunks().0.to_vec()),
            next_report: Mutex::default(),
        }))
    }

    /// Hides a record that is older than a known one, and voids a fence that has had two holders.
    /// `before` was known before the record was asked for, so it tells a step back from a late answer.
    fn vet(&self, mut record: Record, before: &[Grant], went_back: &mut bool) -> Option<Record> {
        let mut grants = self.grants.lock();
        let own = records::parse_shard_name(&record.name).filter(|(lease, _)| *lease == self.lease);
        let shard = own.map(|(_, shard)| shard as usize).filter(|shard| *shard < grants.len());
        let (Some(shard), Ok(body), Ok(found)) = (
            shard,
            records::decode::<ShardRecord>(&record),
            records::newest_fence(&record, self.fence_offset),
        ) else {
            return Some(record);
        };
        let holder = body.session.filter(|_| found.granted).map_or(0, |session| session.0.max(1));
        let (mut grant, known) = ([found.fence.get(), holder], grants[shard]);
        if grant[0] < known[0] {
            *went_back |= before.get(shard).is_some_and(|before| grant[0] < before[0]);
            return None;
        }
        if grant[0] == known[0] && holder != known[1] && found.granted {
            (*went_back, grant[1]) = (true, 0);
            record.value = records::encode(&ShardRecord { after: Some(found.fence), ..body });
        }
        if grant != known {
            grants[shard] = grant;
            let (bytes, offset) = (grant.map(u64::to_le_bytes), shard * size_of::<Grant>());
            if let Some(file) = &self.file
                && let Err(error) = file.write_all_at(bytes.as_flattened(), offset as u64)
            {
                tracing::warn!("cannot note a fence in state_dir: {error}");
            }
        }
        Some(record)
    }

    async fn read<T: IntoIterator<Item = Record>>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<Vec<Record>, StoreError> {
        let (before, mut went_back) = (self.grants.lock().clone(), false);
        let found = call.await?.into_iter();
        let found = found.filter_map(|record| self.vet(record, &before, &mut went_back)).collect();
        if went_back {
            self.report();
        }
        Ok(found)
    }

    fn report(&self) {
        let (now, mut next) = (Moment::now(), self.next_report.lock());
        if now < *next {
            return;
        }
        *next = now + REPORT_EVERY;
        let highest = self.grants.lock().iter().map(|[fence, _]| *fence).max().unwrap_or_default();
        tracing::error!(
            "the store gives out old fences again, and they are refused: it was restored or replaced, or \
             the offset was lowered. Add {highest} or more to store.fence_offset, for every member and \
             gate. Only if the resource has no data from the earlier fences, stop the gate and delete {} \
             instead",
            self.path.display()
        );
    }
}

#[async_trait]
impl Store for History {
    async fn get(&self, name: &Name) -> Result<Option<Record>, StoreError> {
        Ok(self.read(self.store.get(name)).await?.pop())
    }

    async fn list(&self, kind: Kind) -> Result<Vec<Record>, StoreError> {
        self.read(self.store.list(kind)).await
    }

    async fn swap(
        &self,
        name: &Name,
        expected: Option<Version>,
        value: &str,
    ) -> Result<Swap, StoreError> {
        self.store.swap(name, expected, value).await
    }

    async fn delete(&self, name: &Name, expected: Version) -> Result<bool, StoreError> {
        self.store.delete(name, expected).await
    }

    async fn watch(&self, changes: mpsc::Sender<Change>) {
        let (sender, mut hints) = mpsc::channel(1);
        let pass_on = async {
            while let Some(hint) = hints.recv().await {
                // The next read reports a step back.
                let hint = match hint {
                    Change::Written(record) => {
                        self.vet(record, &[], &mut false).map(Change::Written)
                    }
                    other => Some(other),
                };
                if let Some(hint) = hint {
                    let _ = changes.send(hint).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = changes.closed() => {}
            _ = async { tokio::join!(self.store.watch(sender), pass_on) } => {}
        }
    }
}
