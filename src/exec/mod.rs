//! `picket exec`: runs a command only while a lease is held.
//!
//! This process holds the lease through a sidecar. A second one, the guardian, is the parent of
//! the command's whole tree. Each knows the deadline and keeps the hold's connection open, so
//! when one of them is frozen or killed, the other ends the tree before the lease moves on.

mod channel;
mod environment;
pub mod guardian;
mod hold;
mod signals;
mod supervisor;
mod tree;

use std::ffi::OsString;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, bail};
use tracing::{info, warn};

use self::hold::{Answer, Hold};
use self::signals::Signals;
use self::supervisor::Ending;
use crate::config::Config;
use crate::sidecar::{Role, Sidecar};

/// `EX_TEMPFAIL`: the lease was lost, or another holds it.
const NOT_HELD: u8 = 75;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

pub struct Job {
    pub lease: String,
    pub command: Vec<OsString>,
    pub restart: bool,
    pub wait: bool,
}

/// Returns the status to exit with.
pub async fn run(config: Config, job: Job) -> anyhow::Result<u8> {
    let signals = Signals::listen().context("cannot handle signals")?;
    let mut runner = Runner { config: &config, job: &job, signals };
    info!(lease = job.lease, "waiting for the lease");
    if let Some(status) = runner.run_through(config.listen.api()).await? {
        return Ok(status);
    }
    let mut private = config.clone();
    // The sidecar of another service may have the address, and this one needs no fixed one.
    private.listen.api = config.listen.api.filter(|api| TcpListener::bind(api).is_ok());
    let sidecar = Sidecar::start(private, Role::Private).await?;
    // After a failure the tree may not be dead yet, and so the lease is left to expire.
    let status = runner.run_through_private(&sidecar).await?;
    sidecar.stop().await;
    Ok(status)
}

struct Runner<'a> {
    config: &'a Config,
    job: &'a Job,
    signals: Signals,
}

impl Runner<'_> {
    async fn run_through_private(&mut self, sidecar: &Sidecar) -> anyhow::Result<u8> {
        tokio::select! {
            status = self.run_through(sidecar.api) => status?.context("the sidecar did not start"),
            error = sidecar.failed() => Err(error),
        }
    }

    /// `None` where no sidecar of this service listens at `api`.
    async fn run_through(&mut self, api: SocketAddr) -> anyhow::Result<Option<u8>> {
        let (config, job) = (self.config, self.job);
        let mut seen_sidecar = false;
        loop {
            let answer = tokio::select! {
                answer = ask(api, config, job, seen_sidecar) => answer?,
                signal = self.signals.stop_request() => return Ok(Some(128 + signal as u8)),
            };
            let (grant, hold) = match answer {
                Answer::Granted(grant, hold) => (grant, hold),
                Answer::NoSidecar => return Ok(None),
                Answer::Interrupted => bail!("the sidecar at {api} closed the connection"),
                Answer::Taken => {
                    info!(lease = job.lease, "another member holds the lease");
                    return Ok(Some(NOT_HELD));
                }
            };
            seen_sidecar = true;
            info!(lease = job.lease, fence = %grant.fence, "starting the command");
            let variables = environment::for_tenure(config, &grant, |n| std::env::var(n).ok());
            let signals = &mut self.signals;
            match supervisor::run(&job.command, variables, grant.deadline, hold, signals).await? {
                Ending::Exited(status) => return Ok(Some(status)),
                Ending::Revoked(reason) => {
                    warn!(lease = job.lease, %reason, "lost the lease, and ended the command");
                    if !job.restart || self.signals.asked_to_stop() {
                        return Ok(Some(NOT_HELD));
                    }
                }
            }
        }
    }
}

/// Asks for a tenure. A sidecar that was once there is waited for, since it is being restarted.
async fn ask(
    api: SocketAddr,
    config: &Config,
    job: &Job,
    mut seen_sidecar: bool,
) -> anyhow::Result<Answer> {
    let request = || Hold::request(api, &config.service, &job.lease, job.wait);
    if !job.wait {
        // Long enough to outwait a dead holder, so that only a stuck sidecar or store gets here.
        let patience = config.store.ttl * 3 + Duration::from_secs(10);
        return tokio::time::timeout(patience, request()).await.with_context(|| {
            format!("no answer from the sidecar at {api}; is it frozen, or its store down?")
        })?;
    }
    loop {
        match request().await? {
            Answer::Interrupted => warn!(%api, "the sidecar went away; waiting for it"),
            Answer::NoSidecar if seen_sidecar => {}
            answer => return Ok(answer),
        }
        seen_sidecar = true;
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}
