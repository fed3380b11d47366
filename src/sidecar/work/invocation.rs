//! One piece of the application's work, admitted under one tenure.
//!
//! Ended is not drained. An invocation ends when its context dies. It is drained when the last
//! reference to it is dropped: the application has answered, and so has each of its writes.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};

use super::Admission;
use super::queue::Turn;
use crate::clock::{Moment, sleep, spawn};
use crate::http::{Code, Pass, Refusal};
use crate::ownership::{Tenure, Work};

pub struct Invocation {
    pub tenure: Arc<Tenure>,
    pub tenant: Option<HeaderValue>,
    admission: Arc<Admission>,
    serial: u64,
    expires: Moment,
    effects_left: AtomicU32,
    ended: OnceLock<&'static str>,
    on_end: Notify,
    /// Given up when the invocation is found stuck.
    hope: Mutex<Option<(Work, oneshot::Sender<()>)>>,
    turn: Option<Turn>,
    _slot: Option<OwnedSemaphorePermit>,
}

/// The application's own hold on an invocation: the request to its handler, or the API stream.
pub struct Running(Arc<Invocation>);

impl Invocation {
    /// The receiver gets a value if the invocation is found stuck.
    pub(super) fn start(
        admission: Arc<Admission>,
        work: Work,
        turn: Option<Turn>,
        slot: Option<OwnedSemaphorePermit>,
        tenant: Option<HeaderValue>,
    ) -> (Running, oneshot::Receiver<()>) {
        let (report_stuck, stuck) = oneshot::channel();
        let invocation = Arc::new(Self {
            tenure: work.tenure().clone(),
            tenant,
            serial: admission.contexts.new_serial(),
            expires: Moment::now() + admission.budget.operation,
            effects_left: AtomicU32::new(admission.budget.effects),
            ended: OnceLock::new(),
            on_end: Notify::new(),
            hope: Mutex::new(Some((work, report_stuck))),
            turn,
            _slot: slot,
            admission,
        });
        invocation.admission.contexts.live.insert(invocation.serial, Arc::downgrade(&invocation));
        (Running(invocation), stuck)
    }

    pub fn lease(&self) -> usize {
        self.admission.lease
    }

    pub fn context(&self) -> HeaderValue {
        self.admission.contexts.token(self.serial)
    }

    pub fn effects_left(&self) -> u32 {
        self.effects_left.load(Relaxed)
    }

    pub fn spend_effect(&self) -> Result<(), Refusal> {
        self.effects_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).map(drop).map_err(|_| {
            Code::EffectsExhausted.because(format!(
                "This invocation has made its {} writes. Nothing was sent. Split the work, or raise the lease's budget.effects.",
                self.admission.budget.effects
            ))
        })
    }

    /// Why the context is dead, if it is. It reads the clock, and waits for no timer.
    pub fn end_reason(self: &Arc<Self>) -> Option<&'static str> {
        let now = Moment::now();
        if let Err(reason) = self.tenure.check(now) {
            self.end(reason.as_str());
        } else if now >= self.expires {
            self.end("out-of-time");
        }
        self.ended.get().copied()
    }

    pub fn check(self: &Arc<Self>) -> Result<(), Refusal> {
        self.end_reason().map_or(Ok(()), |reason| {
            Err(Code::Revoked.because(format!(
                "This context has ended ({reason}). Nothing was sent. Do not retry with it."
            )))
        })
    }

    /// [`Running`] follows the tenure and the budget, and ends the invocation for both.
    pub async fn ended(&self) {
        crate::wait::until(&self.on_end, || self.ended.get().map(drop)).await;
    }

    fn end(self: &Arc<Self>, reason: &'static str) {
        if self.ended.set(reason).is_ok() {
            self.wind_down();
        }
    }

    fn wind_down(self: &Arc<Self>) {
        self.on_end.notify_waiters();
        spawn(Self::report_if_stuck(Arc::downgrade(self), self.admission.budget.cleanup));
    }

    async fn report_if_stuck(invocation: Weak<Self>, cleanup: Duration) {
        sleep(cleanup).await;
        let Some(this) = invocation.upgrade() else { return };
        let Some((_work, report)) = this.hope.lock().take() else { return };
        this.admission.meters.stuck.inc();
        this.turn.iter().for_each(Turn::refuse_others);
        // The caller may have gone long ago.
        let _ = report.send(());
        tracing::warn!(
            shard = this.tenure.shard_header.to_str().unwrap_or_default(),
            ended = this.ended.get(),
            "an invocation is stuck: it still runs {cleanup:?} after its end. Its key is refused on this member \
             until it finishes or the application is restarted",
        );
    }
}

impl Drop for Invocation {
    fn drop(&mut self) {
        self.admission.contexts.live.remove(&self.serial);
        if self.hope.get_mut().is_none() {
            self.admission.meters.stuck.dec();
        }
    }
}

impl Running {
    pub fn invocation(&self) -> &Arc<Invocation> {
        &self.0
    }
}

impl Pass for Running {
    fn check(&self) -> Result<(), Refusal> {
        // Seen by a caller only if nothing has reached the application.
        self.0.check().map_err(|_| {
            Code::NoOwner.because("This member lost the key's shard just now. Nothing ran. Retry.")
        })
    }

    async fn withdrawn(&self) {
        while self.0.end_reason().is_none() {
            tokio::select! {
                biased;
                _ = self.0.tenure.ended() => {}
                () = sleep(self.0.expires - Moment::now()) => {}
            }
        }
    }

    /// Picket never pretends that a handler has stopped.
    fn patience(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }

    fn caller_left(&self) {
        self.0.end("cancelled");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Marked dead before the count is read, so whoever finds it from now on lets go at once.
        if self.0.ended.set("answered").is_ok() && Arc::strong_count(&self.0) > 1 {
            self.0.wind_down();
        }
    }
}
