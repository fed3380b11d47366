//! The gate: it stands in front of a resource that knows nothing of fences, and enforces them.
//!
//! `handler` is a request's way through. It asks a `shard`, whose rules are in `marks` and whose
//! knowledge comes from `follow`. `lock` and `announce` see to it that there is only one gate.

pub(crate) mod announce;
mod effects;
pub(crate) mod follow;
mod handler;
mod history;
pub(crate) mod lock;
mod marks;
pub(crate) mod shard;
pub(crate) mod stamp;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::announce::Announcement;
use self::effects::Effects;
use self::follow::Follower;
use self::handler::{Enforcing, Gate, Observing};
use self::history::History;
use self::lock::Lock;
use self::shard::Shard;
use self::stamp::Stamps;
use crate::clock::Moment;
use crate::config::{Config, Resource};
use crate::http::{Code, HalfClose, Port, Server, Upstream, Workers};
use crate::{admin, metrics, tls};

/// On a stop, how long busy clients have to move off, and then how long requests have to finish.
const MOVE_OFF: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_secs(5);

pub struct Options {
    pub listen: SocketAddr,
    pub upstream: Upstream,
    pub observe: bool,
    pub admin: Option<SocketAddr>,
    /// The id of a gate that is known to be dead.
    pub replace: Option<String>,
}

/// Serves until `shutdown`, or until another gate has taken this one's place.
pub async fn run(
    config: &Config,
    resource: &Resource,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (lease, longest) = (&config.leases[resource.lease], resource.max_request_time);
    let file = |kind| config.state_dir.join(format!("gate.{}.{kind}", resource.name));
    let lock = Lock::take(&file("lock"), lease.shards, longest)?;
    let shard = |index| Arc::new(Shard::new(index, lock.slot(index), longest));
    let shards: Arc<[_]> = (0..lease.shards).map(shard).collect();
    let effects = Effects::open(&file("effects"), resource)?;
    let tls = config.listen.tls.as_ref().map(tls::server).transpose()?;
    let workers = Workers::start(config.threads)?;
    let port = Port::bind(options.listen, "--listen")?;
    let admin_port = admin_port(config, options.admin)?;

    let store = History::open(config, resource, options.observe)?;
    let announcement = Announcement::new(config, resource, lock.id(), options.replace);
    let (mut follower, lookups) =
        Follower::new(config, resource, store.clone(), shards.clone(), announcement);
    follower.start().await?;

    let gate = Arc::new(Gate {
        resource: resource.clone(),
        stamps: Stamps::new(config, lease),
        shards,
        lookups,
        upstream: options.upstream,
        effects,
        passed: metrics::GATE_PASSED.with_label_values(&[&resource.name]),
    });
    register_metrics();
    if let Some(left) = gate.doubt_left().filter(|left| !left.is_zero()) {
        tracing::warn!("the last gate's writes may still land: their shards wait for {left:.1?}");
    }
    let (name, address, upstream) = (&resource.name, port.address, &gate.upstream.origin);
    tracing::info!(
        observe = options.observe,
        "the gate of {name} is at {address}, before {upstream}"
    );
    let server = Server::new(HalfClose::StillListening);
    let accepting = match options.observe {
        true => server.listen(port, &workers, tls, Arc::new(Observing(gate.clone()))),
        false => server.listen(port, &workers, tls, Arc::new(Enforcing(gate.clone()))),
    };
    let about = json!({
        "service": config.service,
        "resource": name,
        "lease": lease.name,
        "id": lock.id(),
        "observe": options.observe,
    });
    let _admin = admin_port.map(|port| admin::serve(port, Arc::new(Status(about, gate.clone()))));

    let mut closed = pin!(server.close());
    let wind_down = async {
        shutdown.await;
        tracing::info!("stopping");
        drop(accepting);
        server.stop_keep_alive();
        sleep(MOVE_OFF).await;
        timeout(GRACE, &mut closed).await.is_ok()
    };
    let ended = tokio::select! {
        all_closed = wind_down => Ok(all_closed),
        fault = follower.run() => Err(fault),
    };
    gate.close().await;
    if !ended? {
        // For the last answers to reach their callers.
        let _ = timeout(MOVE_OFF, closed).await;
    }
    let wait = gate.doubt_left().unwrap_or(longest);
    let has_effects = gate.effects.any_kept().await;
    if let Err(error) = follower.announcement.withdraw(&*store, wait, has_effects).await {
        tracing::warn!("a gate with another state_dir will need --replace {}: {error}", lock.id());
    }
    if wait.is_zero() {
        lock.leave_quiet().context("cannot note the clean stop in state_dir")?;
    }
    Ok(())
}

/// `listen.admin` may be meant for a sidecar that shares the file, so a clash there is no error.
fn admin_port(config: &Config, flag: Option<SocketAddr>) -> anyhow::Result<Option<Port>> {
    let bind = |address| Port::bind(address, "--admin");
    if flag.is_some() {
        return flag.map(bind).transpose();
    }
    let warn = |error: &_| tracing::warn!("serving no metrics: {error}");
    Ok(config.listen.admin.and_then(|address| bind(address).inspect_err(warn).ok()))
}

fn register_metrics() {
    for code in Code::ALL {
        metrics::GATE_OBSERVED.with_label_values(&[code.as_str()]);
    }
    metrics::GATE_WAITING.get();
    metrics::GATE_UNANSWERED.get();
    metrics::GATE_EFFECT_BYTES.get();
}

impl Gate {
    /// Cuts what is incomplete, and waits up to `max_request_time` for the rest.
    async fn close(&self) {
        for shard in &*self.shards {
            shard.update(|mark| {
                mark.close();
                true
            });
        }
        let drain = async {
            for shard in &*self.shards {
                shard.drained().await;
            }
            self.effects.settled().await;
        };
        if timeout(self.resource.max_request_time, drain).await.is_err() {
            tracing::warn!("stopping with writes unanswered: the next gate will wait for them");
        }
    }

    /// For how long a write sent so far may still land. `None` while one is in flight.
    fn doubt_left(&self) -> Option<Duration> {
        let mut quiet = self.shards.iter().map(|shard| shard.mark().quiet_at());
        Some(quiet.try_fold(Moment::default(), |last, it| Some(last.max(it?)))? - Moment::now())
    }
}

struct Status(Value, Arc<Gate>);

impl admin::Source for Status {
    fn status(&self) -> Value {
        let (Self(about, gate), now) = (self, Moment::now());
        let marks = gate.shards.iter().filter_map(|shard| {
            let mark = shard.mark();
            let newest = mark.newest()?;
            let draining = matches!(mark.judge(newest.fence, now), marks::Verdict::Draining(_));
            Some(json!({
                "shard": shard.index,
                "fence": newest.fence,
                "granted": newest.granted,
                "draining": draining,
            }))
        });
        let mut status = about.clone();
        status["marks"] = marks.collect();
        status
    }
}

/// Opens a file in `state_dir`, and makes it if need be, for this user alone and for good.
fn open_private(path: &Path) -> anyhow::Result<File> {
    let open = || {
        let folder = path.parent().expect("the file is in state_dir");
        fs::create_dir_all(folder)?;
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
        File::open(folder)?.sync_all().map(|()| file)
    };
    open().with_context(|| format!("cannot open {}; choose a writable state_dir", path.display()))
}
