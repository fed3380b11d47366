//! Runs the protocol against a real store and clock, on a thread that traffic cannot starve.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, anyhow};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::protocol::{Call, Output, Protocol, Reply, Request, Settings};
use super::report::Reporter;
use super::{Ownership, Tenure};
use crate::clock::Moment;
use crate::config::Config;
use crate::sql::Marks;
use crate::store::{self, Store};

const HINTS_QUEUED: usize = 1024;

/// Dropping it starts a graceful stop, and does not wait for it.
pub struct Driver {
    stop: DropGuard,
    /// Closed when the thread ends.
    fault: watch::Receiver<Option<String>>,
}

impl Driver {
    /// Does not wait for the store, which may be down.
    pub fn start(
        config: &Config,
        ownership: Arc<Ownership>,
        advertise: Option<String>,
    ) -> anyhow::Result<Self> {
        let settings = Settings::new(config, ownership.token.clone(), advertise);
        let protocol = Protocol::new(settings, u64::from_ne_bytes(crate::random::bytes()));
        let reporter = Reporter::new(ownership.clone());
        let (stop, (faults, fault)) = (CancellationToken::new(), watch::channel(None));
        let (opened, opening) = std::sync::mpsc::channel();
        let (config, stopped) = (config.clone(), stop.clone());
        let run = move || match Links::open(&config) {
            Ok((runtime, links)) => {
                let _ = opened.send(Ok(()));
                runtime.block_on(drive(protocol, links, &ownership, reporter, &stopped, &faults));
                // A call to a frozen store may never return.
                runtime.shutdown_background();
            }
            Err(error) => _ = opened.send(Err(error)),
        };
        std::thread::Builder::new().name("picket-leases".into()).spawn(run)?;
        opening.recv().context("the lease thread ended while it opened the store")??;
        Ok(Self { stop: stop.drop_guard(), fault })
    }

    /// Resolves if this member must not run, as when a lease has another shape in the store.
    pub async fn failed(&self) -> anyhow::Error {
        match self.fault.clone().wait_for(Option::is_some).await {
            Ok(fault) => anyhow!(fault.clone().unwrap_or_default()),
            Err(_) => anyhow!("the lease thread has ended"),
        }
    }

    /// Lets live work finish within `cleanup`, hands every shard on and removes the session. It
    /// gives up on a store that is silent for half of `renew_within`.
    pub async fn stop(mut self) {
        drop(self.stop);
        while self.fault.changed().await.is_ok() {}
    }
}

struct Links {
    store: Arc<dyn Store>,
    /// A second connection, so that a renewal never waits behind a long list or a burst of claims.
    session_store: Arc<dyn Store>,
    marks: Marks,
}

impl Links {
    fn open(config: &Config) -> anyhow::Result<(tokio::runtime::Runtime, Arc<Self>)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let links = {
            let _inside = runtime.enter();
            let store = store::open(&config.store, &config.service)?;
            let session_store = store::open_second(&store, &config.store, &config.service)?;
            Self { store, session_store, marks: Marks::new(config)? }
        };
        Ok((runtime, Arc::new(links)))
    }

    async fn perform(&self, call: &Call) -> anyhow::Result<Reply> {
        let store = if call.urgent { &self.session_store } else { &self.store };
        Ok(match &call.request {
            Request::Get(name) => Reply::Record(store.get(name).await?),
            Request::List(kind) => Reply::Records(store.list(*kind).await?),
            Request::Swap { name, expected, value } => {
                Reply::Swapped(store.swap(name, *expected, value).await?)
            }
            Request::Delete { name, expected } => {
                store.delete(name, *expected).await?;
                Reply::Finished
            }
            Request::Raise { lease, shard, fence } => {
                self.marks.raise(*lease, *shard, *fence).await?;
                Reply::Finished
            }
        })
    }
}

enum Input {
    Answer(u64, Result<Reply, String>),
    TenureChanged,
}

async fn drive(
    mut protocol: Protocol,
    links: Arc<Links>,
    ownership: &Ownership,
    mut reporter: Reporter,
    stop: &CancellationToken,
    faults: &watch::Sender<Option<String>>,
) {
    let (inputs, mut inbox) = mpsc::unbounded_channel();
    let (hinter, mut hints) = mpsc::channel(HINTS_QUEUED);
    let watched = links.store.clone();
    tokio::spawn(async move { watched.watch(hinter).await });
    let (mut new_inputs, mut new_hints, mut stopping) = (Vec::new(), Vec::new(), false);
    loop {
        let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (wake, outputs) =
            protocol.step(Moment::now(), unix_ms, |lease| ownership.leases[lease].stance());
        for output in outputs {
            match output {
                Output::Call(call) => {
                    _ = tokio::spawn(run_call(call, links.clone(), inputs.clone()))
                }
                Output::Fatal(fault) => _ = faults.send_replace(Some(fault)),
                Output::Stopped => return,
                news => {
                    if let Output::Gained { tenure, .. } = &news {
                        tokio::spawn(follow_tenure(tenure.clone(), inputs.clone()));
                    }
                    reporter.report(news);
                }
            }
        }
        let wake = wake.min(reporter.flush(Moment::now()).unwrap_or(wake));
        tokio::select! {
            1.. = inbox.recv_many(&mut new_inputs, usize::MAX) => {}
            1.. = hints.recv_many(&mut new_hints, HINTS_QUEUED) => {}
            () = ownership.stance_changed.notified() => {}
            () = ownership.refresh.notified() => protocol.refresh(),
            () = stop.cancelled(), if !stopping => {
                stopping = true;
                protocol.stop(Moment::now());
            }
            () = tokio::time::sleep(wake - Moment::now()) => {}
        }
        // Whatever woke the loop, no answer that has come is left to time out.
        new_inputs.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
        // Read after the news came, so that a session is never thought older than it is.
        let now = Moment::now();
        for input in new_inputs.drain(..) {
            if let Input::Answer(call, answer) = input {
                protocol.answer(now, call, answer);
            }
        }
        new_hints.drain(..).for_each(|change| protocol.hint(now, &change));
    }
}

async fn run_call(call: Call, links: Arc<Links>, inputs: mpsc::UnboundedSender<Input>) {
    // The protocol notices a time-out by itself.
    if let Ok(answer) = tokio::time::timeout(call.timeout, links.perform(&call)).await {
        let _ = inputs.send(Input::Answer(call.id, answer.map_err(|error| explain(&call, &error))));
    }
}

fn explain(call: &Call, error: &anyhow::Error) -> String {
    match call.request {
        Request::Raise { .. } => format!("{error:#}"),
        _ => format!("picket cannot use the lease store at store.url, and keeps trying: {error:#}"),
    }
}

async fn follow_tenure(tenure: Arc<Tenure>, inputs: mpsc::UnboundedSender<Input>) {
    tenure.closed().await;
    let _ = inputs.send(Input::TenureChanged);
    tenure.drained().await;
    let _ = inputs.send(Input::TenureChanged);
}
