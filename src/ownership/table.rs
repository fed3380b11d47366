//! What the driver and the data path share: where each shard is, and what this member wants.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, watch};

use super::{Deadline, Reason, Tenure};
use crate::config::{Config, LeaseConfig, Secret};
use crate::fence::Fence;

const RECENT_EVENTS: usize = 64;

pub struct Ownership {
    pub service: String,
    pub member: String,
    pub leases: Vec<Lease>,
    /// This member's live session, if it has one.
    pub session: watch::Sender<Option<Session>>,
    /// Every live member, this one too.
    pub members: watch::Sender<Vec<Arc<Peer>>>,
    /// What is wrong with the store just now, if anything.
    pub store_problem: Mutex<Option<String>>,
    /// Proves to this member that a request was forwarded by one who can read the store.
    pub token: Secret,
    /// Asks the driver to read the store now, because the placements look stale.
    pub refresh: Notify,
    pub(super) stance_changed: Notify,
    events: broadcast::Sender<Event>,
    recent: Mutex<VecDeque<Event>>,
}

/// Sent again at each confirmed renewal.
#[derive(Clone, Debug)]
pub struct Session {
    pub id: String,
    pub deadline: Arc<Deadline>,
}

pub struct Lease {
    pub config: LeaseConfig,
    pub shards: Vec<watch::Sender<Placement>>,
    stance: Mutex<Stance>,
}

/// What this member wants of a lease. The driver looks at it before every claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// Take a fair share.
    Contend,
    /// Keep the live tenures, and take no new one, not even of the same shard.
    Keep,
    /// Hand everything on, gracefully.
    Withdraw(Reason),
}

#[derive(Clone, Debug, Default)]
pub enum Placement {
    /// Nobody is known to serve the shard.
    #[default]
    Vacant,
    /// This member holds it, unless the tenure has just closed or ended.
    Local(Arc<Tenure>),
    Remote {
        peer: Arc<Peer>,
        fence: Fence,
    },
}

#[derive(Debug)]
pub struct Peer {
    pub session: String,
    pub member: String,
    /// `HOST:PORT` of its inbound port, if it has one.
    pub address: Option<String>,
    pub token: Secret,
}

/// A gain or a loss of a shard by this member.
#[derive(Clone, Debug)]
pub struct Event {
    pub at: SystemTime,
    /// An index into [`Ownership::leases`].
    pub lease: usize,
    pub shard: u32,
    pub fence: Fence,
    /// `None` is a gain.
    pub lost: Option<Reason>,
}

impl Ownership {
    /// Contends for nothing until a stance is set.
    pub fn new(config: &Config) -> Self {
        let lease = |config: &LeaseConfig| Lease {
            config: config.clone(),
            shards: (0..config.shards).map(|_| watch::Sender::default()).collect(),
            stance: Mutex::new(Stance::Withdraw(Reason::AppUnhealthy)),
        };
        let shards: usize = config.leases.iter().map(|lease| lease.shards as usize).sum();
        Self {
            service: config.service.clone(),
            member: config.member.clone(),
            leases: config.leases.iter().map(lease).collect(),
            session: watch::Sender::default(),
            members: watch::Sender::default(),
            store_problem: Mutex::default(),
            token: Secret(hex::encode(crate::random::bytes::<16>())),
            refresh: Notify::new(),
            stance_changed: Notify::new(),
            // Room to lose and win every shard at once.
            events: broadcast::Sender::new(2 * shards + RECENT_EVENTS),
            recent: Mutex::default(),
        }
    }

    pub fn set_stance(&self, lease: usize, stance: Stance) {
        if std::mem::replace(&mut *self.leases[lease].stance.lock(), stance) != stance {
            self.stance_changed.notify_one();
        }
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    /// Newest first.
    pub fn recent_events(&self) -> Vec<Event> {
        self.recent.lock().iter().cloned().collect()
    }

    pub(super) fn announce(&self, event: Event) {
        let mut recent = self.recent.lock();
        recent.truncate(RECENT_EVENTS - 1);
        recent.push_front(event.clone());
        // An error means only that nobody is listening.
        let _ = self.events.send(event);
    }
}

impl Lease {
    pub fn stance(&self) -> Stance {
        *self.stance.lock()
    }

    /// This member's tenure of a shard. It may have closed or ended since it was placed.
    pub fn tenure(&self, shard: u32) -> Option<Arc<Tenure>> {
        match &*self.shards[shard as usize].borrow() {
            Placement::Local(tenure) => Some(tenure.clone()),
            _ => None,
        }
    }

    pub fn tenures(&self) -> impl Iterator<Item = Arc<Tenure>> {
        (0..self.config.shards).filter_map(|shard| self.tenure(shard))
    }
}
