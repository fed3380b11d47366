//! Keeping the marks up with the store: by its watch, by polling, and for fences not yet seen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::{Notify, mpsc, oneshot};

use super::announce::Announcement;
use super::marks::Mark;
use super::shard::Shard;
use crate::clock::{Instant, sleep, sleep_until};
use crate::config::{Config, Resource};
use crate::http::{Code, Refusal};
use crate::metrics;
use crate::ownership::records::{self, Newest};
use crate::store::{Change, Kind, Record, Store, StoreError};

/// The rest after a round that taught nothing, so that forged fences cannot flood the store.
const LEAST_REST: Duration = Duration::from_millis(50);
const MOST_REST: Duration = Duration::from_secs(1);
/// More shards than this are read with one list.
const MOST_GETS: usize = 4;
const MAX_QUESTIONS: usize = 4096;

type Question = (u32, oneshot::Sender<Result<(), StoreError>>);

/// Asks the follower for reads. All who ask during one round share the next.
#[derive(Clone)]
pub struct Lookups(mpsc::Sender<Question>);

impl Lookups {
    /// Resolves once the shard's mark has taken in a read that began after this call.
    pub async fn read(&self, shard: u32) -> Result<(), Refusal> {
        let (question, answer) = oneshot::channel();
        // A follower that has ended drops the question, which shows below.
        let _ = self.0.send((shard, question)).await;
        answer.await.ok().and_then(Result::ok).ok_or_else(|| {
            Code::Unreachable.because(
                "The gate has not seen this fence before, and cannot read the store to check it; its log \
                 says why. The request was not sent, so it is safe to retry.",
            )
        })
    }
}

pub struct Follower {
    reader: Reader,
    pub announcement: Announcement,
    questions: mpsc::Receiver<Question>,
    poll: Duration,
    failing: bool,
}

#[derive(Clone)]
struct Reader {
    store: Arc<dyn Store>,
    shards: Arc<[Arc<Shard>]>,
    lease: String,
    fence_offset: u64,
}

impl Follower {
    pub fn new(
        config: &Config,
        resource: &Resource,
        store: Arc<dyn Store>,
        shards: Arc<[Arc<Shard>]>,
        announcement: Announcement,
    ) -> (Self, Lookups) {
        let (lookups, questions) = mpsc::channel(MAX_QUESTIONS);
        let lease = config.leases[resource.lease].name.clone();
        let reader = Reader { store, shards, lease, fence_offset: config.store.fence_offset };
        let poll = config.store.ttl;
        (Self { reader, announcement, questions, poll, failing: false }, Lookups(lookups))
    }

    /// The first round. A store that is down is no error.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.round(None).await.map(drop)
    }

    /// Ends only where the gate must.
    pub async fn run(&mut self) -> anyhow::Error {
        let (reader, look_again) = (self.reader.clone(), Notify::new());
        let gate_record = self.announcement.name().clone();
        let (hints, mut changes) = mpsc::channel(64);
        let take_hints = async {
            while let Some(change) = changes.recv().await {
                match change {
                    Change::Written(record) if record.name != gate_record => {
                        // An unreadable record is reported by the next read.
                        let _ = reader.apply(&record, Mark::hint);
                    }
                    Change::Removed(name) if name != gate_record => {}
                    _ => look_again.notify_one(),
                }
            }
        };
        let watch = async {
            tokio::join!(reader.store.watch(hints), take_hints);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            error = self.rounds(&look_again) => error,
            never = watch => never,
        }
    }

    async fn rounds(&mut self, look_again: &Notify) -> anyhow::Error {
        let mut polled = Instant::now();
        loop {
            let mut asked = Vec::new();
            let period = if self.failing { self.poll.min(MOST_REST) } else { self.poll };
            let all = tokio::select! {
                biased;
                () = sleep_until(polled + period) => true,
                () = look_again.notified() => true,
                1.. = self.questions.recv_many(&mut asked, MAX_QUESTIONS) => false,
            };
            asked.extend(std::iter::from_fn(|| self.questions.try_recv().ok()).take(MAX_QUESTIONS));
            let wanted = (!all).then(|| asked.iter().map(|(shard, _)| *shard).collect());
            let began = Instant::now();
            let learned = match self.round(wanted).await {
                Ok(learned) => learned,
                Err(error) => return error,
            };
            if all {
                polled = Instant::now();
            }
            let in_vain = !asked.is_empty() && learned != Ok(true);
            for (_, answer) in asked {
                // The request may have been answered by a hint, or have gone.
                let _ = answer.send(learned.clone().map(drop));
            }
            if in_vain {
                sleep(((Instant::now() - began) * 4).clamp(LEAST_REST, MOST_REST)).await;
            }
        }
    }

    /// Reads the `wanted` shards, or all. The inner result says whether a mark rose.
    async fn round(
        &mut self,
        wanted: Option<BTreeSet<u32>>,
    ) -> anyhow::Result<Result<bool, StoreError>> {
        metrics::GATE_STORE_READS.inc();
        let read = async {
            // Marks that were read before the announcement could be older than another gate's.
            if wanted.is_none() || !self.announcement.is_made() {
                self.announcement.confirm(&*self.reader.store, &self.reader.shards).await?;
            }
            self.reader.read(wanted).await
        };
        let learned = match read.await {
            Ok(rose) => Ok(rose),
            Err(error) => Err(error.downcast::<StoreError>()?),
        };
        match (&learned, std::mem::replace(&mut self.failing, learned.is_err())) {
            (Err(error), false) => tracing::warn!("new fences cannot be checked: {error}"),
            (Ok(_), true) => tracing::info!("the store answers again"),
            _ => {}
        }
        metrics::GATE_STORE_UP.set(learned.is_ok().into());
        Ok(learned)
    }
}

impl Reader {
    async fn read(&self, wanted: Option<BTreeSet<u32>>) -> anyhow::Result<bool> {
        let found = match wanted.filter(|wanted| wanted.len() <= MOST_GETS) {
            Some(wanted) => {
                let name = |shard| records::shard_name(&self.lease, shard);
                let names: Vec<_> = wanted.into_iter().map(name).collect();
                let found = try_join_all(names.iter().map(|name| self.store.get(name))).await?;
                found.into_iter().flatten().collect()
            }
            None => self.store.list(Kind::Shard).await?,
        };
        let mut rose = false;
        for record in found {
            match self.apply(&record, Mark::learn) {
                Ok(risen) => rose |= risen,
                // Its fences stay unknown, and the other shards go on.
                Err(error) => tracing::error!("{error}"),
            }
        }
        Ok(rose)
    }

    fn apply(&self, record: &Record, take: fn(&mut Mark, Newest) -> bool) -> anyhow::Result<bool> {
        let own = records::parse_shard_name(&record.name).filter(|(lease, _)| *lease == self.lease);
        let Some(shard) = own.and_then(|(_, index)| self.shards.get(index as usize)) else {
            return Ok(false);
        };
        let newest = records::newest_fence(record, self.fence_offset)?;
        let rose = shard.update(|mark| take(mark, newest));
        if rose {
            tracing::debug!(shard = shard.index, fence = %newest.fence, "raised a mark");
        }
        Ok(rose)
    }
}
