//! `pin: process`: the whole application is one invocation, and gets one tenure until it rejoins.

mod rejoin;
mod run;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::RwLock;
use tokio::sync::watch;

pub use self::rejoin::Rejoiner;
use self::run::Run;
pub use self::run::{ProcessPass, Use};
use crate::clock::Moment;
use crate::config::Config;
use crate::http::{Client, Code, Refusal, Server};
use crate::ownership::{Lease, Placement, Reason, Tenure};
use crate::sidecar::contention::Contention;

pub struct Process {
    pub lease: usize,
    /// Held by the one `exec` that this sidecar serves at a time.
    pub exec: Arc<tokio::sync::Mutex<()>>,
    contention: Arc<Contention>,
    outbound: Arc<Server>,
    /// Exists while the process is pinned, so that a restart of the sidecar alone forgets nothing.
    memory: Option<PathBuf>,
    pin: RwLock<Pin>,
    rejoining: tokio::sync::Mutex<()>,
    /// Each rejoin that is under way holds a receiver.
    rejoins: watch::Sender<()>,
    longest_request: Duration,
    ttl: Duration,
}

/// Under one lock, so that no old connection slips into the tenure after a rejoin.
struct Pin {
    state: State,
    /// Connections with lower ids belong to a process that has been replaced.
    first_client: u64,
}

#[derive(Clone)]
enum State {
    /// The process has seen nothing of the resources.
    Fresh,
    Pinned(Arc<Run>),
    /// It was pinned when the sidecar last stopped, which was before this moment.
    Remembered(Moment),
    /// The `exec` that was attached has gone, and its process with it.
    NoProcess,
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
            pin: RwLock::new(Pin { state: State::Fresh, first_client: 0 }),
            rejoining: tokio::sync::Mutex::default(),
            rejoins: watch::Sender::new(()),
            longest_request: requests.max().unwrap_or_default(),
            ttl: config.store.ttl,
        };
        if remembered {
            process.set(&mut process.pin.write().state, State::Remembered(Moment::now()));
            process.say_awaits_rejoin();
        }
        Ok(process)
    }

    pub fn table(&self) -> &Lease {
        &self.contention.ownership.leases[self.lease]
    }

    /// Leave for one request or connection of the process. The first pins it to the tenure.
    pub async fn pass(&self, client: &Client, usage: Use) -> Result<ProcessPass, Refusal> {
        // A start hook runs beside the new process, which must not overtake the old one's writes.
        if !self.rejoins.is_closed() {
            Box::pin(self.rejoins.closed()).await;
        }
        // Given under the lock, so that a rejoin knows of every pass.
        let pass = |run: Arc<Run>| run.pass(usage).ok_or_else(|| self.spent());
        let pin = self.pin.read();
        if let Some(run) = self.run_for(client, &pin)? {
            return pass(run);
        }
        drop(pin);
        let mut pin = self.pin.write();
        pass(self.run_for(client, &pin)?.map_or_else(|| self.begin_run(&mut pin.state), Ok)?)
    }

    /// `None` if this request is to be the first of a tenure.
    fn run_for(&self, client: &Client, pin: &Pin) -> Result<Option<Arc<Run>>, Refusal> {
        match &pin.state {
            _ if client.id < pin.first_client => Err(self
                .not_holder("This connection was opened before the last rejoin. Open a new one")),
            State::Pinned(run) => Ok(Some(run.clone())),
            State::Remembered(_) => Err(self.spent()),
            State::Fresh if !self.is_under_exec() => Ok(None),
            State::Fresh | State::NoProcess => {
                Err(self.not_holder("It is kept for the next `picket exec`"))
            }
        }
    }

    /// Pins a tenure that nobody has used, for `exec` to start a process under.
    pub fn claim(&self) -> Result<Arc<Tenure>, Refusal> {
        match &mut self.pin.write().state {
            state @ State::Fresh => Ok(self.begin_run(state)?.tenure.clone()),
            _ => Err(self.spent()),
        }
    }

    /// Syncs to disk under the lock, once a tenure: nothing may be sent until that is done.
    fn begin_run(&self, state: &mut State) -> Result<Arc<Run>, Refusal> {
        let work = self.table().tenure(0).and_then(|tenure| tenure.admit(Moment::now()));
        let work = work.ok_or_else(|| self.not_holder(self.why_not_held()))?;
        self.remember().map_err(|error| {
            tracing::error!(
                "cannot write to state_dir, so protected requests are refused: {error}"
            );
            self.not_holder(&format!("Picket cannot record the tenure in state_dir: {error}"))
        })?;
        let run = Run::new(work.tenure().clone());
        self.set(state, State::Pinned(run.clone()));
        Ok(run)
    }

    fn is_under_exec(&self) -> bool {
        self.contention.facts(self.lease).exec_attached
    }

    /// Keeps the lease away from this member until the next `exec` or rejoin.
    pub fn exec_left(&self) {
        let mut pin = self.pin.write();
        self.set(&mut pin.state, State::NoProcess);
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
