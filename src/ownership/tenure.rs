//! One session's hold on one shard, as the data path sees it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use http::HeaderValue;
use thread_local::ThreadLocal;
use tokio::sync::Notify;

use crate::clock::Moment;
use crate::fence::Fence;
use crate::wait::until;

/// Why a tenure ended, or is being handed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A renewal went unconfirmed until the deadline.
    UncertainRenewal,
    /// The deadline passed with no renewal sent, as in a frozen process, or a contender ended
    /// the session.
    Expired,
    RecordLost,
    Released,
    Rebalanced,
    Shutdown,
    AppUnhealthy,
    /// A write may still land under this fence, so the shard is granted afresh.
    UnknownOutcome,
}

impl Reason {
    pub const ALL: [Self; 8] = [
        Self::UncertainRenewal,
        Self::Expired,
        Self::RecordLost,
        Self::Released,
        Self::Rebalanced,
        Self::Shutdown,
        Self::AppUnhealthy,
        Self::UnknownOutcome,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::UncertainRenewal => "uncertain-renewal",
            Self::Expired => "expired",
            Self::RecordLost => "record-lost",
            Self::Released => "released",
            Self::Rebalanced => "rebalanced",
            Self::Shutdown => "shutdown",
            Self::AppUnhealthy => "app-unhealthy",
            Self::UnknownOutcome => "unknown-outcome",
        }
    }
}

/// The moment until which one session's tenures may be used.
#[derive(Debug)]
pub struct Deadline(AtomicU64);

impl Deadline {
    pub fn new(at: Moment) -> Self {
        Self(AtomicU64::new(at.nanos))
    }

    pub fn get(&self) -> Moment {
        Moment { nanos: self.0.load(SeqCst) }
    }

    pub fn extend(&self, to: Moment) {
        self.0.fetch_max(to.nanos, SeqCst);
    }
}

#[derive(Debug)]
pub struct Tenure {
    pub shard: u32,
    pub fence: Fence,
    pub fence_header: HeaderValue,
    pub shard_header: HeaderValue,
    pub deadline: Arc<Deadline>,
    live_work: AtomicUsize,
    closed: OnceLock<Reason>,
    ended: OnceLock<Reason>,
    on_close_or_idle: Notify,
    /// Every request in flight waits here, so each thread has a list, and a lock, of its own.
    on_end: ThreadLocal<Notify>,
}

impl Tenure {
    pub fn new(
        shard: u32,
        shard_header: HeaderValue,
        fence: Fence,
        deadline: Arc<Deadline>,
    ) -> Self {
        Self {
            shard,
            fence,
            fence_header: fence.get().into(),
            shard_header,
            deadline,
            live_work: AtomicUsize::new(0),
            closed: OnceLock::new(),
            ended: OnceLock::new(),
            on_close_or_idle: Notify::new(),
            on_end: ThreadLocal::new(),
        }
    }

    /// Whether work may go on. It reads the clock, so a thawed process is blocked before any
    /// timer fires.
    pub fn check(&self, now: Moment) -> Result<(), Reason> {
        if now >= self.deadline.get() {
            self.end(Reason::Expired);
        }
        self.ended.get().map_or(Ok(()), |reason| Err(*reason))
    }

    /// Counts one more piece of work that a handoff waits for, unless the tenure is closed.
    pub fn admit(self: &Arc<Self>, now: Moment) -> Option<Work> {
        // Counted before the look at `closed`, so that a drain cannot miss it.
        self.live_work.fetch_add(1, SeqCst);
        let work = Work(self.clone());
        std::sync::atomic::fence(SeqCst);
        (self.check(now).is_ok() && self.closed.get().is_none()).then_some(work)
    }

    /// Stops admissions and lets live work go on. The driver then hands the shard on, or has it
    /// granted afresh, once the work is done or `cleanup` has run out.
    pub fn close(&self, reason: Reason) {
        if self.closed.set(reason).is_ok() {
            std::sync::atomic::fence(SeqCst);
            self.on_close_or_idle.notify_waiters();
        }
    }

    /// Blocks all of the tenure's work, at once and for good. The first reason stands.
    pub fn end(&self, reason: Reason) {
        if self.ended.set(reason).is_ok() {
            self.close(reason);
            // A thread that adds its list now either is seen here, or sees `ended`.
            std::sync::atomic::fence(SeqCst);
            self.on_end.iter().for_each(Notify::notify_waiters);
            self.on_close_or_idle.notify_waiters();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    pub fn close_reason(&self) -> Option<Reason> {
        self.closed.get().copied()
    }

    /// Unlike [`Self::check`], it does not look at the deadline.
    pub fn end_reason(&self) -> Option<Reason> {
        self.ended.get().copied()
    }

    /// Whether the tenure is closed and has no live work, or has ended.
    pub fn is_drained(&self) -> bool {
        self.ended.get().is_some() || self.is_closed() && self.live_work.load(SeqCst) == 0
    }

    pub async fn closed(&self) -> Reason {
        until(&self.on_close_or_idle, || self.closed.get().copied()).await
    }

    pub async fn drained(&self) {
        until(&self.on_close_or_idle, || self.is_drained().then_some(())).await;
    }

    pub async fn ended(&self) -> Reason {
        let on_end = self.on_end.get_or_default();
        std::sync::atomic::fence(SeqCst);
        until(on_end, || self.ended.get().copied()).await
    }
}

/// Work admitted under a tenure. A graceful handoff waits until it is dropped.
#[derive(Debug)]
pub struct Work(Arc<Tenure>);

impl Work {
    pub fn tenure(&self) -> &Arc<Tenure> {
        &self.0
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if self.0.live_work.fetch_sub(1, SeqCst) == 1 && self.0.is_closed() {
            self.0.on_close_or_idle.notify_waiters();
        }
    }
}
