//! Carries the protocol's news to the data path, the metrics and the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tracing::field::{DisplayValue, display};

use super::protocol::Output;
use super::{Event, Ownership, Placement, Reason, Tenure};
use crate::clock::Moment;
use crate::fence::Fence;
use crate::metrics;

/// Like moves beyond this many in a [`BURST`] are logged as one count.
const LINES_IN_A_BURST: u32 = 8;
const BURST: Duration = Duration::from_secs(2);

pub struct Reporter {
    ownership: Arc<Ownership>,
    burst_ends: Moment,
    /// By lease, and by the reason for a loss.
    burst: BTreeMap<(usize, Option<&'static str>), Moves>,
}

struct Moves {
    shards: u32,
    /// Whoever restores a store needs it for `store.fence_offset`.
    highest_fence: Fence,
}

impl Reporter {
    /// Makes every series exist from the start.
    pub fn new(ownership: Arc<Ownership>) -> Self {
        for lease in &ownership.leases {
            let name = lease.config.name.as_str();
            metrics::SHARDS.with_label_values(&[name]).set(lease.config.shards.into());
            metrics::SHARDS_HELD.with_label_values(&[name]);
            metrics::GRANTS.with_label_values(&[name]);
            metrics::HANDOFF_SECONDS.with_label_values(&[name]);
            for reason in Reason::ALL {
                metrics::REVOCATIONS.with_label_values(&[name, reason.as_str()]);
            }
        }
        std::sync::LazyLock::force(&metrics::RENEWAL_SECONDS);
        std::sync::LazyLock::force(&metrics::RENEWAL_FAILURES);
        Self { ownership, burst_ends: Moment::default(), burst: BTreeMap::new() }
    }

    pub fn report(&mut self, news: Output) {
        let ownership = &self.ownership;
        match news {
            Output::Placed { lease, shard, placement } => self.place(lease, shard, placement),
            Output::Gained { lease, tenure } => {
                let name = [&ownership.leases[lease].config.name];
                metrics::GRANTS.with_label_values(&name).inc();
                metrics::SHARDS_HELD.with_label_values(&name).inc();
                self.place(lease, tenure.shard, Placement::Local(tenure.clone()));
                self.announce(lease, &tenure, None);
            }
            Output::Lost { lease, tenure, reason, drain } => {
                let name = ownership.leases[lease].config.name.as_str();
                metrics::REVOCATIONS.with_label_values(&[name, reason.as_str()]).inc();
                metrics::SHARDS_HELD.with_label_values(&[name]).dec();
                if let Some(drain) = drain {
                    metrics::HANDOFF_SECONDS
                        .with_label_values(&[name])
                        .observe(drain.as_secs_f64());
                }
                self.place(lease, tenure.shard, Placement::Vacant);
                self.announce(lease, &tenure, Some(reason));
            }
            Output::Renewed { session, took } => {
                metrics::RENEWAL_SECONDS.observe(took.as_secs_f64());
                let id = session.id.clone();
                if ownership.session.send_replace(Some(session)).is_none() {
                    tracing::info!(session = %id, "opened a session");
                }
            }
            Output::RenewalFailed => metrics::RENEWAL_FAILURES.inc(),
            Output::SessionEnded(reason) => {
                ownership.session.send_replace(None);
                if reason != Reason::Shutdown {
                    tracing::warn!(reason = %reason.as_str(), "the session has ended");
                }
            }
            Output::Members(members) => _ = ownership.members.send_replace(members),
            Output::Problem(problem) => {
                match &problem {
                    Some(problem) => tracing::warn!("{problem}"),
                    None => tracing::info!("the problem has cleared"),
                }
                *ownership.store_problem.lock() = problem;
            }
            Output::Call(_) | Output::Fatal(_) | Output::Stopped => {}
        }
    }

    /// Wakes the shard's waiters only for a real change.
    fn place(&self, lease: usize, shard: u32, new: Placement) {
        self.ownership.leases[lease].shards[shard as usize].send_if_modified(|old| {
            let same = match (&*old, &new) {
                (Placement::Vacant, Placement::Vacant) => true,
                (Placement::Remote { fence: old, .. }, Placement::Remote { fence, .. }) => {
                    old == fence
                }
                _ => false,
            };
            *old = new;
            !same
        });
    }

    fn announce(&mut self, lease: usize, tenure: &Tenure, lost: Option<Reason>) {
        let (shard, fence) = (tenure.shard, tenure.fence);
        self.ownership.announce(Event { at: SystemTime::now(), lease, shard, fence, lost });
        let now = Moment::now();
        if now >= self.burst_ends {
            self.end_burst();
            self.burst_ends = now + BURST;
        }
        let reason = lost.map(Reason::as_str);
        let moves =
            self.burst.entry((lease, reason)).or_insert(Moves { shards: 0, highest_fence: fence });
        moves.shards += 1;
        moves.highest_fence = moves.highest_fence.max(fence);
        let lease = &self.ownership.leases[lease].config.name;
        let (verb, reason) = words(reason);
        if moves.shards <= LINES_IN_A_BURST {
            tracing::info!(%lease, shard, %fence, reason, "{verb} a shard");
        } else {
            tracing::debug!(%lease, shard, %fence, reason, "{verb} a shard");
        }
    }

    /// Logs the counts of a burst that is over, and says when it needs to be called again.
    pub fn flush(&mut self, now: Moment) -> Option<Moment> {
        if now >= self.burst_ends {
            self.end_burst();
        }
        (!self.burst.is_empty()).then_some(self.burst_ends)
    }

    fn end_burst(&mut self) {
        for ((lease, reason), Moves { shards, highest_fence }) in std::mem::take(&mut self.burst) {
            if let shards @ 1.. = shards.saturating_sub(LINES_IN_A_BURST) {
                let lease = &self.ownership.leases[lease].config.name;
                let (verb, reason) = words(reason);
                tracing::info!(%lease, shards, %highest_fence, reason, "{verb} more shards");
            }
        }
    }
}

/// A move's verb, and the field that only a loss has.
fn words(reason: Option<&str>) -> (&str, Option<DisplayValue<&str>>) {
    (if reason.is_some() { "lost" } else { "gained" }, reason.map(display))
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.end_burst();
    }
}
