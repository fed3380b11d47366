//! Whether this member wants each lease: everything that bears on it, turned into one stance.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::{sleep, spawn, timeout};
use crate::config::Config;
use crate::ownership::{Lease, Ownership, Placement, Reason, Stance};

pub struct Contention {
    pub ownership: Arc<Ownership>,
    ttl: Duration,
    facts: Vec<Mutex<Facts>>,
}

#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub draining: bool,
    /// How many `release` calls are still keeping this member out.
    pub releases: u32,
    pub app_is_up: bool,
    /// An `exec` starts the application only once it has the lease, so health cannot come first.
    pub exec_attached: bool,
    /// The process has used a tenure, and must not be given another.
    pub pinned: bool,
}

impl Facts {
    fn stance(self) -> Stance {
        match self {
            Self { draining: true, .. } => Stance::Withdraw(Reason::Shutdown),
            Self { releases: 1.., .. } => Stance::Withdraw(Reason::Released),
            Self { app_is_up: false, exec_attached: false, .. } => {
                Stance::Withdraw(Reason::AppUnhealthy)
            }
            Self { pinned: true, .. } => Stance::Keep,
            _ => Stance::Contend,
        }
    }
}

impl Contention {
    pub fn new(config: &Config, ownership: Arc<Ownership>) -> Self {
        let facts = config.leases.iter().map(|_| Mutex::default()).collect();
        Self { ownership, ttl: config.store.ttl, facts }
    }

    pub fn facts(&self, lease: usize) -> Facts {
        *self.facts[lease].lock()
    }

    pub fn update(&self, lease: usize, change: impl FnOnce(&mut Facts)) {
        let mut facts = self.facts[lease].lock();
        change(&mut facts);
        self.ownership.set_stance(lease, facts.stance());
    }

    pub fn update_all(&self, change: impl Fn(&mut Facts)) {
        (0..self.facts.len()).for_each(|lease| self.update(lease, &change));
    }

    /// Hands the lease on, and then stays out for one `ttl` so that another member gets it.
    pub async fn release(self: &Arc<Self>, lease: usize) {
        self.update(lease, |facts| facts.releases += 1);
        let this = self.clone();
        spawn(async move {
            this.handed_on(&this.ownership.leases[lease]).await;
            sleep(this.ttl).await;
            this.update(lease, |facts| facts.releases -= 1);
        });
        self.handed_on(&self.ownership.leases[lease]).await;
    }

    /// Hands every lease on, for good.
    pub async fn drain(&self) {
        self.update_all(|facts| facts.draining = true);
        for lease in &self.ownership.leases {
            self.handed_on(lease).await;
        }
    }

    /// Waits for a drain that is under way, and starts none.
    pub async fn follow_drain(&self) {
        if self.facts.iter().any(|facts| facts.lock().draining) {
            self.drain().await;
        }
    }

    async fn handed_on(&self, lease: &Lease) {
        let all_gone = async {
            for shard in &lease.shards {
                let _ = shard.subscribe().wait_for(|it| !matches!(it, Placement::Local(_))).await;
            }
        };
        // The last shards close after half a `ttl`, so by then all have ended, whatever the store does.
        let _ = timeout(lease.config.budget.cleanup + self.ttl, all_gone).await;
    }
}
