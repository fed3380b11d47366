//! A shard's mark, shared between threads: admitting requests, and making them wait.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::follow::Lookups;
use super::lock::Slot;
use super::marks::{Mark, Verdict};
use crate::clock::{Moment, sleep, timeout};
use crate::fence::Fence;
use crate::http::{Code, Outcome, Pass, Refusal};
use crate::metrics;

const MAX_WAITING: usize = 1024;
/// How long a request waits beyond `max_request_time`.
const EXTRA_WAIT: Duration = Duration::from_secs(30);

pub struct Shard {
    pub index: u32,
    max_request_time: Duration,
    mark: Mutex<Mark>,
    /// A copy of [`Mark::live`], or 0, that needs no lock.
    live: AtomicU64,
    slot: Slot,
    changed: Notify,
    waiting: Semaphore,
}

/// Leave to send one request under one fence.
pub struct Ticket {
    shard: Arc<Shard>,
    fence: Fence,
    is_write: bool,
    outcome: Outcome,
}

/// A place among those who wait.
struct Place<'a>(#[expect(dead_code, reason = "held for its drop")] SemaphorePermit<'a>);

impl Shard {
    pub fn new(index: u32, slot: Slot, max_request_time: Duration) -> Self {
        let mut mark = Mark::new(max_request_time);
        mark.inherit(slot.quiet_at());
        Self {
            index,
            max_request_time,
            mark: Mutex::new(mark),
            live: AtomicU64::new(0),
            slot,
            changed: Notify::new(),
            waiting: Semaphore::new(MAX_WAITING),
        }
    }

    pub fn mark(&self) -> Mark {
        self.mark.lock().clone()
    }

    /// Changes the mark, and wakes all who wait on it if `change` says so.
    pub fn update(&self, change: impl FnOnce(&mut Mark) -> bool) -> bool {
        let mut mark = self.mark.lock();
        let wake = change(&mut mark);
        self.slot.set(mark.quiet_at());
        if wake {
            self.live.store(mark.live().map_or(0, Fence::get), SeqCst);
            drop(mark);
            self.changed.notify_waiters();
        }
        wake
    }

    /// Waits for the store's word on the fence, and for the writes of older ones.
    pub async fn admit(
        self: &Arc<Self>,
        fence: Fence,
        is_write: bool,
        lookups: &Lookups,
    ) -> Result<Ticket, Refusal> {
        match self.enter(fence, is_write) {
            Ok(ticket) => Ok(ticket),
            Err(Verdict::Stale | Verdict::Closed) => Err(self.refuse(fence)),
            Err(_) => Box::pin(self.queue(self.enter_later(fence, is_write, lookups))).await?,
        }
    }

    fn enter(self: &Arc<Self>, fence: Fence, is_write: bool) -> Result<Ticket, Verdict> {
        let now = Moment::now();
        let mut mark = self.mark.lock();
        match mark.judge(fence, now) {
            Verdict::Pass if is_write => {
                mark.begin_write();
                self.slot.set(None);
            }
            Verdict::Pass => {}
            verdict => return Err(verdict),
        }
        Ok(Ticket { shard: self.clone(), fence, is_write, outcome: Outcome::NotSent })
    }

    async fn enter_later(
        self: &Arc<Self>,
        fence: Fence,
        is_write: bool,
        lookups: &Lookups,
    ) -> Result<Ticket, Refusal> {
        let mut lookup = pin!(lookups.read(self.index));
        let mut looked = false;
        loop {
            let changed = self.changed.notified();
            match self.enter(fence, is_write) {
                Ok(ticket) => return Ok(ticket),
                Err(Verdict::Unseen) if !looked => tokio::select! {
                    biased;
                    () = changed => {}
                    read = &mut lookup => looked = read.map(|()| true)?,
                },
                Err(Verdict::Draining(until)) => {
                    let left = until.map_or(Duration::MAX, |until| until - Moment::now());
                    tokio::select! {
                        biased;
                        () = changed => {}
                        () = sleep(left) => {}
                    }
                }
                Err(_) => return Err(self.refuse(fence)),
            }
        }
    }

    /// Bounds how many wait on this shard, and for how long.
    pub async fn queue<T>(&self, wait: impl Future<Output = T>) -> Result<T, Refusal> {
        let (index, limit) = (self.index, self.max_request_time + EXTRA_WAIT);
        let _place = Place::take(&self.waiting).ok_or_else(|| {
            Code::Overloaded.because(format!(
                "{MAX_WAITING} requests wait at the gate for shard {index} already. This one was not sent. Retry."
            ))
        })?;
        timeout(limit, wait).await.map_err(|_| {
            Code::Overloaded.because(format!(
                "The resource has not answered an earlier write to shard {index} in {limit:?}, and this \
                 request must not overtake it. It was not sent. Look at the resource, and retry."
            ))
        })
    }

    /// Why a fence that is not live gets no further.
    fn refuse(&self, fence: Fence) -> Refusal {
        let index = self.index;
        let verdict = self.mark.lock().judge(fence, Moment::now());
        match verdict {
            Verdict::Closed => Code::Unreachable
                .because("The gate is stopping. The request was not sent, so it is safe to retry."),
            Verdict::Unseen => Code::UnknownFence.because(format!(
                "The gate knows of no grant of fence {fence} for shard {index}. The request was not sent. \
                 Give the gate and the sidecars the same store and the same store.fence_offset. If they \
                 have, that store has gone back: see the gate's log."
            )),
            _ => Code::StaleFence.because(format!(
                "Fence {fence} is out of date: shard {index} has changed hands since. The request was \
                 not sent. Drop this work, and do not retry it."
            )),
        }
    }

    /// Resolves once no write is in flight. The mark must be closed.
    pub async fn drained(&self) {
        self.until(|| self.mark.lock().quiet_at().is_some()).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        crate::wait::until(&self.changed, || holds().then_some(())).await;
    }
}

impl<'a> Place<'a> {
    fn take(places: &'a Semaphore) -> Option<Self> {
        let permit = places.try_acquire().ok()?;
        metrics::GATE_WAITING.inc();
        Some(Self(permit))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        metrics::GATE_WAITING.dec();
    }
}

impl Ticket {
    fn is_live(&self) -> bool {
        self.shard.live.load(SeqCst) == self.fence.get()
    }
}

impl Pass for Ticket {
    fn check(&self) -> Result<(), Refusal> {
        if self.is_live() { Ok(()) } else { Err(self.shard.refuse(self.fence)) }
    }

    fn withdrawn(&self) -> impl Future<Output = ()> + Send {
        self.shard.until(|| !self.is_live())
    }

    fn patience(&self) -> Option<Duration> {
        self.is_write.then_some(Duration::MAX)
    }

    fn patience_after_cut(&self) -> Option<Duration> {
        self.is_write.then_some(self.shard.max_request_time)
    }

    fn settle(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.is_write {
            return;
        }
        let (fence, now) = (self.fence, Moment::now());
        if self.outcome == Outcome::Unknown {
            metrics::GATE_UNANSWERED.inc();
        }
        self.shard.update(|mark| {
            mark.end_write(fence, self.outcome, now);
            mark.live() != Some(fence)
        });
    }
}
