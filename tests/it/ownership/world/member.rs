//! One simulated process: the real protocol, with a clock and a link to the store of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use picket::clock::Moment;
use picket::config::{Budget, LeaseConfig, Pin, Secret};
use picket::fence::Fence;
use picket::ownership::protocol::{Output, Protocol, Reply, Settings};
use picket::ownership::{Placement, Reason, Session, Stance, Tenure};
use picket::store::Change;

pub const TTL: Duration = Duration::from_secs(8);
pub const RENEW: Duration = Duration::from_secs(2);
/// From the sending of a renewal to the deadline that it sets.
pub const LIFETIME: Duration = Duration::from_secs(6);
pub const CLEANUP: Duration = Duration::from_secs(3);
pub const LEASE: &str = "jobs";

/// The default times, and one lease.
pub fn settings(shards: u32) -> Settings {
    let budget = Budget { cleanup: CLEANUP, ..Budget::default() };
    Settings {
        service: "shop".into(),
        member: "pod".into(),
        address: None,
        token: Secret(String::new()),
        ttl: TTL,
        renew: RENEW,
        renew_within: LIFETIME - RENEW,
        fence_offset: 0,
        leases: vec![LeaseConfig { name: LEASE.into(), shards, pin: Pin::Context, budget }],
        sql_leases: Vec::new(),
    }
}

/// What happens between a member and the store.
#[derive(Clone, Copy, Default)]
pub struct Link {
    /// Calls are taken and never arrive.
    pub silent: bool,
    /// Calls fail at once.
    pub refusing: bool,
    pub watch_silent: bool,
    pub raises_fail: bool,
    pub call_delay: Duration,
    pub answer_delay: Duration,
    /// The chance that a message is lost, or late by up to two `ttl`, or an answer repeated.
    pub mishaps: f64,
}

#[derive(Clone)]
pub enum Input {
    Answer(u64, Result<Reply, String>),
    Hint(Change),
}

pub struct Member {
    /// `None` once the process has ended.
    pub protocol: Option<Protocol>,
    pub stance: Stance,
    pub link: Link,
    pub clock_start: Duration,
    /// Parts per million by which its clock runs fast.
    pub drift: i64,
    pub unix_ms: u64,
    pub frozen_until: Duration,
    /// Placed, though the data path may have closed or ended them since.
    pub tenures: BTreeMap<u32, Arc<Tenure>>,
    pub session: Option<Session>,
    pub members_known: usize,
    pub problem: Option<String>,
    pub fatal: Option<String>,
    /// What the protocol has told the data path, kept only for one who has asked with `Some`.
    pub news: Option<Vec<Output>>,
    pub losses: Vec<Reason>,
    /// When each of its calls was made.
    pub calls: Vec<Duration>,
    /// Each shard's last remote fence, and whether that placement stands.
    pub(super) remote: Vec<Option<(Fence, bool)>>,
    pub(super) inbox: Vec<Input>,
    pub(super) wake: Option<Duration>,
    pub(super) log_read: usize,
}

impl Member {
    pub(super) fn new(settings: Settings, seed: u64, log_read: usize) -> Self {
        Self {
            remote: vec![None; settings.leases[0].shards as usize],
            protocol: Some(Protocol::new(settings, seed)),
            stance: Stance::Contend,
            link: Link::default(),
            clock_start: Duration::from_secs(seed % 100_000),
            drift: 0,
            unix_ms: 0,
            frozen_until: Duration::ZERO,
            tenures: BTreeMap::new(),
            session: None,
            members_known: 0,
            problem: None,
            fatal: None,
            news: None,
            losses: Vec::new(),
            calls: Vec::new(),
            inbox: Vec::new(),
            wake: None,
            log_read,
        }
    }

    pub fn clock(&self, now: Duration) -> Moment {
        let nanos = now.as_nanos() * (1_000_000 + self.drift) as u128 / 1_000_000;
        Moment { nanos: nanos as u64 } + self.clock_start
    }

    /// The true time that a span on its clock takes, rounded up.
    pub fn true_span(&self, span: Duration) -> Duration {
        let nanos = (span.as_nanos() * 1_000_000).div_ceil((1_000_000 + self.drift) as u128);
        Duration::from_nanos(nanos as u64)
    }

    /// The tenure, if the data path would use it now. Unlike `Tenure::check`, this changes nothing.
    pub fn usable(&self, shard: u32, now: Duration) -> Option<&Arc<Tenure>> {
        let live = |tenure: &&Arc<Tenure>| {
            tenure.end_reason().is_none() && self.clock(now) < tenure.deadline.get()
        };
        self.tenures.get(&shard).filter(live)
    }

    /// The fence under which it believes that another member holds the shard.
    pub fn remote_fence(&self, shard: u32) -> Option<Fence> {
        self.remote[shard as usize].and_then(|(fence, stands)| stands.then_some(fence))
    }

    /// False if the remote fence went back.
    pub(super) fn place(&mut self, shard: u32, placement: &Placement) -> bool {
        let last = &mut self.remote[shard as usize];
        let before = last.map(|(fence, _)| fence);
        *last = match placement {
            Placement::Remote { fence, .. } => Some((*fence, true)),
            _ => before.map(|fence| (fence, false)),
        };
        last.map(|(fence, _)| fence) >= before
    }
}
