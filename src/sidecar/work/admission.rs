//! Admitting work for a key: here, in its turn and under a live tenure, or else at its owner.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use prometheus::{Histogram, IntCounter, IntGauge};
use tokio::sync::{oneshot, watch};

use super::queue::{Keys, Limit, Turn};
use super::{Contexts, Invocation, Running};
use crate::clock::{Moment, timeout};
use crate::config::{Budget, Config};
use crate::fence::{Fence, shard_of};
use crate::http::{Code, Refusal};
use crate::metrics;
use crate::ownership::{Ownership, Peer, Placement};

const MAX_WAITING: i64 = 16_384;
/// How long a request waits for its turn, under a lease or without one.
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// Added to `ttl`, so that a request outwaits a takeover.
const TAKEOVER_MARGIN: Duration = Duration::from_secs(1);

/// The door to one `pin: context` lease.
pub struct Admission {
    pub lease: usize,
    pub owner_wait: Duration,
    pub meters: Meters,
    pub(super) budget: Budget,
    pub(super) contexts: Arc<Contexts>,
    ownership: Arc<Ownership>,
    keys: Keys,
    entries: Keys,
}

pub struct Meters {
    pub forwarded: IntCounter,
    pub(super) stuck: IntGauge,
    admitted: IntCounter,
    waiting: IntGauge,
    waited: Histogram,
}

pub struct Ask<'a> {
    pub key: &'a [u8],
    pub limit: &'a Limit,
    pub tenant: Option<&'a HeaderValue>,
    /// What the member who forwarded the request knew. An older view of the owner is not acted on,
    /// so two members never pass a request back and forth.
    pub known_fence: Option<Fence>,
}

pub enum Admitted {
    Here { running: Running, stuck: oneshot::Receiver<()> },
    Elsewhere { peer: Arc<Peer>, fence: Fence },
}

impl Admission {
    pub fn new(
        config: &Config,
        lease: usize,
        ownership: Arc<Ownership>,
        contexts: Arc<Contexts>,
    ) -> Self {
        let name = [config.leases[lease].name.as_str()];
        let meters = Meters {
            forwarded: metrics::FORWARDED.with_label_values(&name),
            stuck: metrics::STUCK.with_label_values(&name),
            admitted: metrics::ADMITTED.with_label_values(&name),
            waiting: metrics::QUEUE_DEPTH.with_label_values(&name),
            waited: metrics::QUEUE_WAIT_SECONDS.with_label_values(&name),
        };
        let (budget, owner_wait) =
            (config.leases[lease].budget, config.store.ttl + TAKEOVER_MARGIN);
        let (keys, entries) = Default::default();
        Self { lease, owner_wait, meters, budget, contexts, ownership, keys, entries }
    }

    pub fn placement(&self, key: &[u8]) -> &watch::Sender<Placement> {
        let lease = &self.ownership.leases[self.lease];
        &lease.shards[shard_of(key, lease.config.shards) as usize]
    }

    /// For an operation that requires ordering, at the member that its caller reached. Requests
    /// that are forwarded side by side, as a whole queue is at a handoff, could overtake each other.
    pub async fn entry_turn(&self, key: &[u8]) -> Result<Turn, Refusal> {
        tokio::select! {
            biased;
            turn = self.entries.turn(key) => turn,
            gave_up = self.wait_in_line(std::future::pending()) => gave_up,
        }
    }

    pub async fn admit(self: &Arc<Self>, ask: &Ask<'_>) -> Result<Admitted, Refusal> {
        let placement = self.placement(ask.key);
        let elsewhere = |placement: &Placement| match placement {
            Placement::Remote { peer, fence } if Some(*fence) >= ask.known_fence => {
                Some(Admitted::Elsewhere { peer: peer.clone(), fence: *fence })
            }
            _ => None,
        };
        if let Some(owner) = elsewhere(&placement.borrow()) {
            return Ok(owner);
        }
        tokio::select! {
            biased;
            admitted = self.admit_here(ask, placement) => admitted,
            owner = first(placement, elsewhere) => Ok(owner),
            refusal = async { Box::pin(self.give_up(ask, placement)).await } => Err(refusal),
        }
    }

    /// The turn is kept through a handoff to this same member, so the key's order is too.
    async fn admit_here(
        self: &Arc<Self>,
        ask: &Ask<'_>,
        placement: &watch::Sender<Placement>,
    ) -> Result<Admitted, Refusal> {
        let turn = if ask.limit.is_serial { Some(self.keys.turn(ask.key).await?) } else { None };
        let work_under = |placement: &Placement| match placement {
            Placement::Local(tenure) => tenure.admit(Moment::now()),
            _ => None,
        };
        let (work, slot) = loop {
            let slot = ask.limit.slot().await;
            if let Some(work) = work_under(&placement.borrow()) {
                break (work, slot);
            }
            // A shard that has no owner must not keep the other shards from the operation.
            drop(slot);
            Box::pin(first(placement, work_under)).await;
        };
        let (running, stuck) =
            Invocation::start(self.clone(), work, turn, slot, ask.tenant.cloned());
        self.meters.admitted.inc();
        Ok(Admitted::Here { running, stuck })
    }

    /// Runs only beside a request that has to wait.
    async fn give_up(&self, ask: &Ask<'_>, placement: &watch::Sender<Placement>) -> Refusal {
        let is_local = |placement: &Placement| matches!(placement, Placement::Local(_));
        if ask.known_fence.is_some() && !is_local(&placement.borrow()) {
            self.ownership.refresh.notify_one();
        }
        self.wait_in_line(async {
            loop {
                first(placement, |it| (!is_local(it)).then_some(())).await;
                if timeout(self.owner_wait, first(placement, |it| is_local(it).then_some(())))
                    .await
                    .is_err()
                {
                    return self.no_owner("No member has taken its shard");
                }
            }
        })
        .await
        .unwrap_or_else(|overloaded| overloaded)
    }

    /// Counts a waiting request, and bounds both the number of those and the wait.
    pub async fn wait_in_line<T>(&self, wait: impl Future<Output = T>) -> Result<T, Refusal> {
        let _counted = Waiting::begin(&self.meters);
        if self.meters.waiting.get() > MAX_WAITING {
            return Err(Code::Overloaded.because(format!(
                "{MAX_WAITING} requests already wait on this member. Nothing ran. Retry later."
            )));
        }
        timeout(MAX_WAIT.max(self.owner_wait * 2), wait).await.map_err(|_| {
            Code::Overloaded
                .because("The request waited too long for its turn. Nothing ran. Retry later.")
        })
    }

    pub fn no_owner(&self, cause: &str) -> Refusal {
        let store = self.ownership.store_problem.lock().is_some();
        let hint = if store {
            "The lease store has a problem, which /status names"
        } else {
            "`picket status` shows the members"
        };
        Code::NoOwner.because(format!(
            "Nobody serves this key. {cause} within {:?}. Nothing ran, so retry. {hint}.",
            self.owner_wait
        ))
    }
}

/// The first answer that `look` gives, now or after a change.
async fn first<T>(
    placement: &watch::Sender<Placement>,
    look: impl Fn(&Placement) -> Option<T>,
) -> T {
    let mut changes = placement.subscribe();
    loop {
        if let Some(found) = look(&changes.borrow_and_update()) {
            return found;
        }
        changes.changed().await.expect("the sender is borrowed");
    }
}

struct Waiting<'a> {
    meters: &'a Meters,
    since: Moment,
}

impl<'a> Waiting<'a> {
    fn begin(meters: &'a Meters) -> Self {
        meters.waiting.inc();
        Self { meters, since: Moment::now() }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.meters.waiting.dec();
        self.meters.waited.observe((Moment::now() - self.since).as_secs_f64());
    }
}
