//! `pin: process`: the whole application is one invocation, and gets one tenure until it rejoins.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Context;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::clock::Moment;
use crate::config::Config;
use crate::http::{Client, Code, Outcome, Pass, Refusal, Server};
use crate::ownership::{Lease, Placement, Reason, Tenure, Work};
use crate::sidecar::contention::Contention;

pub struct Process {
    pub lease: usize,
    /// Held by the one `exec` that this sidecar serves at a time.
    pub exec: Arc<tokio::sync::Mutex<()>>,
    contention: Arc<Contention>,
    outbound: Arc<Server>,
    /// Exists while the process is pinned, so that a restart of the sidecar alone forgets nothing.
    memory: Option<PathBuf>,
    state: RwLock<State>,
    /// Connections with lower ids belong to a process that has been replaced.
    first_client: AtomicU64,
    rejoining: tokio::sync::Mutex<()>,
    longest_request: Duration,
    ttl: Duration,
}

#[derive(Clone)]
enum State {
    /// The process has seen nothing of the resources.
    Fresh,
    Pinned(Arc<Run>),
    /// It was pinned when the sidecar last stopped.
    Remembered,
    /// The `exec` that was attached has gone, and its process with it.
    NoProcess,
}

/// The process's use of one tenure. Every open request holds a reference.
struct Run {
    tenure: Arc<Tenure>,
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

impl Process {
    pub fn new(
        config: &Config,
        lease: usize,
        memory: Option<PathBuf>,
        contention: Arc<Contention>,
        outbound: Arc<Server>,
    ) -> anyhow::Result<Self> {
        let remembered = memory
            .as_ref()
            .map_or(Ok(false), |file| file.try_exists())
            .context("cannot read state_dir")?;
        let requests =
            config.resources.iter().filter(|it| it.lease == lease).map(|it| it.max_request_time);
        let process = Self {
            lease,
            exec: Arc::default(),
            contention,
            outbound,
            memory,
            state: RwLock::new(State::Fresh),
            first_client: AtomicU64::new(0),
            rejoining: tokio::sync::Mutex::default(),
            longest_request: requests.max().unwrap_or_default(),
            ttl: config.store.ttl,
        };
        if remembered {
            process.set(&mut process.state.write(), State::Remembered);
            process.say_awaits_rejoin();
        }
        Ok(process)
    }

    pub fn table(&self) -> &Lease {
        &self.contention.ownership.leases[self.lease]
    }

    pub fn awaits_rejoin(&self) -> bool {
        let spent = match &*self.state.read() {
            State::Pinned(run) => run.tenure.check(Moment::now()).is_err(),
            State::Remembered => true,
            State::Fresh | State::NoProcess => false,
        };
        spent && !self.contention.facts(self.lease).exec_attached
    }

    /// Leave for one request or connection of the process. The first pins it to the tenure.
    pub fn pass(&self, client: &Client, usage: Use) -> Result<ProcessPass, Refusal> {
        if client.id < self.first_client.load(SeqCst) {
            return Err(self
                .not_holder("This connection was opened before the last rejoin. Open a new one"));
        }
        let state = self.state.read().clone();
        let run = match state {
            State::Pinned(run) => run,
            _ => self.pin(false)?,
        };
        let work = run.tenure.admit(Moment::now()).ok_or_else(|| self.spent())?;
        let write = match usage {
            Use::Write(patience) => Some((patience, work, run.writes.subscribe())),
            Use::Read | Use::Tunnel => None,
        };
        Ok(ProcessPass { run, write, may_write: usage != Use::Read })
    }

    /// Pins a tenure that nobody has used, for `exec` to start a process under.
    pub fn claim(&self) -> Result<Arc<Tenure>, Refusal> {
        Ok(self.pin(true)?.tenure.clone())
    }

    /// Syncs to disk under the lock, once a tenure: nothing may be sent until that is done.
    fn pin(&self, for_exec: bool) -> Result<Arc<Run>, Refusal> {
        let mut state = self.state.write();
        match &*state {
            State::Pinned(run) if !for_exec => return Ok(run.clone()),
            State::Fresh if for_exec || !self.contention.facts(self.lease).exec_attached => {}
            State::Fresh | State::NoProcess => {
                return Err(self.not_holder("It is kept for the next `picket exec`"));
            }
            State::Pinned(_) | State::Remembered => return Err(self.spent()),
        }
        let work = self.table().tenure(0).and_then(|tenure| tenure.admit(Moment::now()));
        let work = work.ok_or_else(|| self.not_holder(self.why_not_held()))?;
        self.remember().map_err(|error| {
            tracing::error!(
                "cannot write to state_dir, so protected requests are refused: {error}"
            );
            self.not_holder(&format!("Picket cannot record the tenure in state_dir: {error}"))
        })?;
        let run = Arc::new(Run {
            tenure: work.tenure().clone(),
            writes: watch::Sender::new(()),
            in_doubt: AtomicBool::new(false),
        });
        self.set(&mut state, State::Pinned(run.clone()));
        Ok(run)
    }

    /// The application has dropped all its earlier work. Returns once that work can do no harm.
    pub async fn rejoin(&self, new_process: bool) {
        let _one_at_a_time = self.rejoining.lock().await;
        let state = self.state.read().clone();
        match state {
            State::Fresh => {}
            State::Pinned(run) if run.tenure.admit(Moment::now()).is_some() => {
                self.rejoin_in_tenure(run, new_process).await
            }
            // The process under an `exec` is about to be ended, and only `exec` knows when it is.
            _ if !new_process && self.contention.facts(self.lease).exec_attached => {}
            _ => self.start_afresh(),
        }
    }

    async fn rejoin_in_tenure(&self, run: Arc<Run>, new_process: bool) {
        let answered = timeout(self.longest_request, run.writes.closed()).await.is_ok();
        let under_exec = self.contention.facts(self.lease).exec_attached;
        if !new_process && answered && !run.in_doubt.load(SeqCst) && !run.tenure.is_closed() {
            let mut state = self.state.write();
            // With a stream still open, the process goes on seeing the resource under this fence.
            if Arc::strong_count(&run) == 2 && !under_exec {
                self.set(&mut state, State::Fresh);
            }
            return;
        }
        let mut placements = self.table().shards[0].subscribe();
        if new_process || !under_exec {
            // Contending first keeps the shard here. The old run stays pinned until its tenure is dead.
            self.contention.update(self.lease, |facts| facts.pinned = false);
            run.tenure.end(Reason::UnknownOutcome);
            self.start_afresh();
        } else {
            return run.tenure.end(Reason::UnknownOutcome);
        }
        let granted = placements.wait_for(|placement| match placement {
            Placement::Local(tenure) => tenure.fence > run.tenure.fence,
            Placement::Remote { .. } => true,
            Placement::Vacant => false,
        });
        // Until there is a fresh fence, requests get `not-holder`.
        let _ = timeout(self.ttl, granted).await;
    }

    fn start_afresh(&self) {
        let mut state = self.state.write();
        self.first_client.store(Client::new_id(), SeqCst);
        self.outbound.cut_all();
        self.set(&mut state, State::Fresh);
        tracing::info!(lease = self.table().config.name, "rejoined: this member contends again");
    }

    /// Keeps the lease away from this member until the next `exec` or rejoin.
    pub fn exec_left(&self) {
        let mut state = self.state.write();
        self.set(&mut state, State::NoProcess);
        self.table().tenures().for_each(|tenure| tenure.close(Reason::Released));
    }

    fn set(&self, state: &mut State, next: State) {
        let pinned = !matches!(next, State::Fresh);
        if !pinned && let Some(file) = &self.memory {
            // If it stays, the worst is a needless wait for a rejoin after a restart.
            let _ = std::fs::remove_file(file);
        }
        *state = next;
        self.contention.update(self.lease, |facts| facts.pinned = pinned);
    }

    fn remember(&self) -> io::Result<()> {
        let Some(file) = &self.memory else { return Ok(()) };
        File::create(file)?.sync_all()?;
        file.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }

    /// Says so in the log each time that a loss leaves this member waiting.
    pub async fn report_waits(self: Arc<Self>) {
        let mut placements = self.table().shards[0].subscribe();
        let mut said = self.awaits_rejoin();
        while placements.changed().await.is_ok() {
            let waits = self.awaits_rejoin();
            if waits && !said && !self.contention.facts(self.lease).draining {
                self.say_awaits_rejoin();
            }
            if waits {
                // Won in the instant before the process was pinned to the last one, and of no use.
                self.table().tenures().for_each(|tenure| tenure.close(Reason::Released));
            }
            said = waits;
        }
    }

    fn say_awaits_rejoin(&self) {
        tracing::warn!(
            lease = self.table().config.name,
            "WAITING TO REJOIN: the application used a tenure that has ended, and may still hold what it read. \
             This member stays out until the application is restarted and `picket rejoin` is run",
        );
    }

    fn why_not_held(&self) -> &'static str {
        match &*self.table().shards[0].borrow() {
            Placement::Remote { .. } => {
                "Another member does. Retry, and this one takes over when that one stops"
            }
            _ => "Nobody is known to hold it just now. Retry; /status on the admin port says why",
        }
    }

    fn spent(&self) -> Refusal {
        self.not_holder(
            "This process's tenure has ended. Restart the application and run `picket rejoin`",
        )
    }

    fn not_holder(&self, why: &str) -> Refusal {
        let lease = &self.table().config.name;
        Code::NotHolder.because(format!(
            "This member does not hold the lease `{lease}`, so nothing was sent. {why}."
        ))
    }
}

pub struct ProcessPass {
    run: Arc<Run>,
    write: Option<(Duration, Work, watch::Receiver<()>)>,
    may_write: bool,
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

    fn settle(self, outcome: Outcome) {
        if self.may_write && matches!(outcome, Outcome::Unknown | Outcome::Abandoned) {
            self.run.in_doubt.store(true, SeqCst);
        }
    }
}
