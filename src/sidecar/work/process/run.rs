//! A process's use of one tenure, and the leave that each of its requests gets.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::sync::watch;

use crate::clock::{Moment, timeout};
use crate::http::{Code, Outcome, Pass, Refusal};
use crate::ownership::{Tenure, Work};

pub(super) struct Run {
    pub tenure: Arc<Tenure>,
    pub began: Moment,
    /// When the latest pass was given. The lock of the process's pin orders it.
    used_nanos: AtomicU64,
    /// When the latest write ended whose caller had gone.
    orphan_nanos: AtomicU64,
    /// Each unanswered write holds a receiver.
    writes: watch::Sender<()>,
    in_doubt: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    /// With how long to wait for its answer after the tenure.
    Write(Duration),
    /// It has no end to wait for.
    Tunnel,
}

impl Run {
    pub fn new(tenure: Arc<Tenure>) -> Arc<Self> {
        Arc::new(Self {
            tenure,
            began: Moment::now(),
            used_nanos: AtomicU64::new(0),
            orphan_nanos: AtomicU64::new(0),
            writes: watch::Sender::new(()),
            in_doubt: AtomicBool::new(false),
        })
    }

    /// `None` once the tenure is closed.
    pub fn pass(self: Arc<Self>, usage: Use) -> Option<ProcessPass> {
        let now = Moment::now();
        let work = self.tenure.admit(now)?;
        self.used_nanos.fetch_max(now.nanos, Relaxed);
        let write = match usage {
            Use::Write(patience) => Some((patience, work, self.writes.subscribe())),
            Use::Read | Use::Tunnel => None,
        };
        let may_write = usage != Use::Read;
        Some(ProcessPass { run: self, write, may_write, is_orphan: AtomicBool::new(false) })
    }

    pub fn last_used(&self) -> Moment {
        Moment { nanos: self.used_nanos.load(Relaxed) }
    }

    /// Whether a process that started then has been served, and its predecessor's write ended later.
    pub fn may_have_overtaken(&self, started: Moment) -> bool {
        started <= self.last_used() && started.nanos <= self.orphan_nanos.load(SeqCst)
    }

    /// Waits for the writes so far, and says whether the outcome of each is known.
    pub async fn settles_within(&self, patience: Duration) -> bool {
        if !self.writes.is_closed() {
            tracing::info!("a rejoin waits for earlier writes, for at most {patience:?}");
        }
        timeout(patience, self.writes.closed()).await.is_ok() && !self.in_doubt.load(SeqCst)
    }
}

pub struct ProcessPass {
    run: Arc<Run>,
    write: Option<(Duration, Work, watch::Receiver<()>)>,
    may_write: bool,
    is_orphan: AtomicBool,
}

impl ProcessPass {
    pub fn tenure(&self) -> &Tenure {
        &self.run.tenure
    }
}

impl Pass for ProcessPass {
    fn check(&self) -> Result<(), Refusal> {
        self.run.tenure.check(Moment::now()).map_err(|reason| {
            Code::NotHolder.because(format!(
                "This process's tenure has ended ({}). Nothing was sent.",
                reason.as_str()
            ))
        })
    }

    async fn withdrawn(&self) {
        self.run.tenure.ended().await;
    }

    fn patience(&self) -> Option<Duration> {
        self.write.as_ref().map(|(patience, ..)| *patience)
    }

    fn caller_left(&self) {
        self.is_orphan.store(true, Relaxed);
    }

    fn settle(self, outcome: Outcome) {
        if self.may_write && self.is_orphan.load(Relaxed) {
            self.run.orphan_nanos.fetch_max(Moment::now().nanos, SeqCst);
        }
        if self.may_write && matches!(outcome, Outcome::Unknown | Outcome::Abandoned) {
            self.run.in_doubt.store(true, SeqCst);
        }
    }
}
