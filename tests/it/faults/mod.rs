//! Read-modify-write through real sidecars, a gate and `fence: sql`, while the members, the gate
//! and the store are frozen, killed and cut off. Afterwards the history is checked.
//!
//! For a long run on each store: `TAKEOVERS=1000 tests/run --test it faults::on_ -- --nocapture`

mod cluster;
mod history;
mod network;
mod store;
mod workload;

use std::time::Duration;

use tokio::time::sleep;

use self::cluster::{Cluster, LEASE, Member, SHARDS};
use self::history::Violations;
use self::network::Link;
use self::store::Store;
use crate::support::picket::Site;
use crate::support::servers::{Etcd, Kubernetes, Postgres};
use crate::support::wait::{wait_for, wait_until};

/// What befalls the owner, while one of its writes is on the way.
#[derive(Clone, Copy, Debug)]
enum Blow {
    Freeze,
    Kill,
    CutFromStore,
}

/// What else goes wrong during the takeover.
#[derive(Clone, Copy, Debug)]
enum Trouble {
    None,
    FreezeGate,
    KillGate,
    CutGateFromStore,
    FreezeStore,
    KillStore,
    /// Another member keeps its lease, and its write goes unanswered.
    DelayAnotherMember,
}

// Three, seven and the two resources have no common factor, so a long run meets every combination.
const BLOWS: [Blow; 3] = [Blow::Freeze, Blow::Kill, Blow::CutFromStore];
const TROUBLES: [Trouble; 7] = [
    Trouble::None,
    Trouble::FreezeGate,
    Trouble::KillGate,
    Trouble::CutGateFromStore,
    Trouble::FreezeStore,
    Trouble::KillStore,
    Trouble::DelayAnotherMember,
];

impl Cluster {
    /// Forces one owner out, and delivers its last write after its successor's first.
    async fn take_over(&mut self, round: usize, trouble: Trouble) {
        let (victim, blow) = (fastrand::usize(..self.members.len()), BLOWS[round % BLOWS.len()]);
        let member = &self.members[victim];
        let shards: Vec<_> = wait_for("the victim to hold a shard", async || {
            Some(member.sidecar.held(LEASE).await).filter(|held| !held.is_empty())
        })
        .await
        .into_keys()
        .collect();
        println!(
            "{round}: {blow:?} {} with shards {shards:?}, and {trouble:?}",
            member.sidecar.name
        );
        let delayed = match member.to_database.as_ref().filter(|_| round % 2 == 1) {
            Some(link) => (link.clone(), "INSERT INTO"),
            None => (member.to_ledger.clone(), "PUT /"),
        };
        delayed.0.catch(delayed.1).await;
        member.strike(blow).await;
        self.suffer(trouble, (victim + 1) % self.members.len()).await;

        let others = [1, 2].map(|step| &self.members[(victim + step) % 3].sidecar);
        wait_until("the others to hold every shard", async || {
            others[0].held(LEASE).await.len() + others[1].held(LEASE).await.len() == SHARDS as usize
        })
        .await;
        self.wait_for_writes(shards).await;
        delayed.0.heal();
        self.members[victim].recover(blow).await;
    }

    async fn suffer(&mut self, trouble: Trouble, bystander: usize) {
        let ttl = self.store.ttl();
        let a_while = || sleep(ttl.mul_f64(0.5 + fastrand::f64()));
        match trouble {
            Trouble::None => {}
            Trouble::FreezeGate => {
                self.gate.freeze();
                a_while().await;
                self.gate.thaw();
            }
            Trouble::KillGate => {
                a_while().await;
                self.gate.restart().await;
            }
            Trouble::CutGateFromStore => {
                let Some(link) = &self.gate_to_store else { return };
                link.cut();
                sleep(ttl).await;
                a_while().await;
                link.heal();
            }
            Trouble::FreezeStore | Trouble::KillStore => {
                let kill = matches!(trouble, Trouble::KillStore);
                self.store.fail(kill);
                a_while().await;
                self.store.recover(kill);
            }
            Trouble::DelayAnotherMember => {
                let link = &self.members[bystander].to_ledger;
                link.catch("PUT /").await;
                sleep(Duration::from_millis(fastrand::u64(1000..4000))).await;
                link.heal();
            }
        }
    }
}

impl Member {
    async fn strike(&self, blow: Blow) {
        match (blow, &self.to_store) {
            (Blow::Kill, _) => self.sidecar.kill().await,
            (Blow::CutFromStore, Some(link)) => link.cut(),
            // Nothing lies between a member and a file.
            (Blow::Freeze | Blow::CutFromStore, _) => self.sidecar.freeze(),
        }
    }

    async fn recover(&mut self, blow: Blow) {
        self.to_store.iter().for_each(Link::heal);
        match blow {
            Blow::Kill => self.sidecar.restart().await,
            Blow::Freeze | Blow::CutFromStore => self.sidecar.thaw(),
        }
    }
}

async fn no_promise_is_broken(site: &Site, store: Store) {
    let takeovers = std::env::var("TAKEOVERS").map_or(TROUBLES.len(), |it| it.parse().unwrap());
    let mut cluster = Cluster::start(site, store, true).await;
    cluster.wait_for_writes(0..SHARDS).await;
    for round in 0..takeovers {
        cluster.take_over(round, TROUBLES[round % TROUBLES.len()]).await;
    }
    cluster.wait_for_writes(0..SHARDS).await;
    assert_eq!(cluster.check(), Violations::default());
}

#[tokio::test]
async fn on_sqlite_no_acknowledged_write_is_lost_and_no_stale_one_applied() {
    let site = Site::new();
    no_promise_is_broken(&site, Store::sqlite(site.path())).await;
}

#[tokio::test]
async fn on_etcd_no_acknowledged_write_is_lost_and_no_stale_one_applied() {
    no_promise_is_broken(&Site::new(), Store::Etcd(Etcd::start(1))).await;
}

#[tokio::test]
async fn on_postgres_no_acknowledged_write_is_lost_and_no_stale_one_applied() {
    no_promise_is_broken(&Site::new(), Store::Postgres(Postgres::start())).await;
}

#[tokio::test]
async fn on_kubernetes_no_acknowledged_write_is_lost_and_no_stale_one_applied() {
    no_promise_is_broken(&Site::new(), Store::Kubernetes(Kubernetes::start().into())).await;
}

#[tokio::test]
async fn with_fence_none_the_same_run_loses_updates() {
    let site = Site::new();
    let mut cluster = Cluster::start(&site, Store::sqlite(site.path()), false).await;
    // The first round is enough, unless the machine is too busy for a write to be caught.
    for round in 0..30 {
        cluster.take_over(round, TROUBLES[round % TROUBLES.len()]).await;
        cluster.wait_for_writes(0..SHARDS).await;
        let found = cluster.check();
        if found.lost_updates > 0 && found.stale_writes > 0 {
            return;
        }
    }
    panic!("the faults are too weak to need a fence");
}
