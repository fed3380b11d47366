//! Real sidecars on real stores that fail. No fence may ever be granted twice.

mod operator;

use std::collections::BTreeSet;
use std::fs;

use self::operator::Operator;
use crate::support::picket::{Picket, Site};
use crate::support::servers::{Etcd, Kubernetes, Postgres};
use crate::support::wait::{wait_for, wait_until};

/// Two members that contend for one shard.
struct Pair {
    members: Vec<Picket>,
    /// The highest fence so far.
    fence: u64,
    site: Site,
}

fn yaml(url: &str, settings: &str) -> String {
    format!(
        "service: jobs\nstore: {{ url: '{url}', {settings} }}\nleases: {{ jobs: {{ pin: context }} }}\n"
    )
}

const QUICK: &str = "ttl: 1500ms";

impl Pair {
    async fn start(yaml: &str, kubeconfig: &str) -> Self {
        let (site, mut members) = (Site::new(), Vec::new());
        for name in ["a", "b"] {
            members.push(site.member(name, yaml).env("KUBECONFIG", kubeconfig).run().await);
        }
        Self { members, fence: 0, site }
    }

    async fn holder(&self) -> Option<(&Picket, u64)> {
        for member in &self.members {
            if let Some(fence) = member.held("jobs").await.remove(&0) {
                return Some((member, fence));
            }
        }
        None
    }

    async fn wait_for_a_higher_fence(&mut self, after: &str) {
        let higher = async || Some(self.holder().await?.1).filter(|fence| *fence > self.fence);
        self.fence = wait_for(&format!("a fence above {} after {after}", self.fence), higher).await;
    }

    async fn wait_for_no_holder(&self) {
        wait_until("nobody to hold the lease", async || self.holder().await.is_none()).await;
        for member in &self.members {
            member.ask("/readyz").send().await.ok();
        }
    }

    async fn hand_over(&mut self) {
        let (holder, fence) = wait_for("a holder", async || self.holder().await).await;
        holder.output(&["release", "jobs"]).await;
        self.fence = fence;
        self.wait_for_a_higher_fence("a release").await;
    }

    /// Goes by the logs of the running members, and gives the highest fence in them.
    fn assert_no_fence_repeats(&self) -> u64 {
        let mut fences = BTreeSet::new();
        let logs: String = self.members.iter().map(|member| member.log()).collect();
        for line in logs.lines().filter(|line| line.contains("gained a shard")) {
            let fence = line.split_whitespace().find_map(|word| word.strip_prefix("fence="));
            assert!(fences.insert(fence.unwrap().parse::<u64>().unwrap()), "twice: {line}");
        }
        fences.pop_last().expect("no grant was logged")
    }
}

async fn survives_every_fault(mut store: impl Operator, label: &str) {
    store.server().stop();
    let mut pair = Pair::start(&yaml(&store.url(), QUICK), &store.kubeconfig()).await;
    pair.members[0].wait_for_log(label).await;
    pair.wait_for_no_holder().await;
    store.start();
    pair.wait_for_a_higher_fence("a late start").await;

    store.server().freeze();
    pair.wait_for_no_holder().await;
    store.server().thaw();
    pair.wait_for_a_higher_fence("a freeze").await;

    store.server().stop();
    pair.wait_for_no_holder().await;
    store.start();
    pair.wait_for_a_higher_fence("a restart").await;

    for kind in ["shard", "session"] {
        store.delete_all(kind);
        pair.wait_for_a_higher_fence(&format!("the loss of each {kind} record")).await;
    }

    store.back_up();
    store.use_up_versions();
    pair.hand_over().await;
    store.restore();
    let told = async || pair.members.iter().any(|it| it.log().contains("store.fence_offset"));
    wait_until("the log to name store.fence_offset", told).await;

    // The runbook: stop every member, raise the offset by the highest fence, start them again.
    for member in &pair.members {
        member.terminate().await;
    }
    pair.fence = pair.assert_no_fence_repeats();
    let restored = yaml(&store.url(), &format!("{QUICK}, fence_offset: {}", pair.fence));
    for member in &mut pair.members {
        member.write_config(&restored);
        member.restart().await;
    }
    pair.wait_for_a_higher_fence("the runbook").await;
    pair.hand_over().await;
    pair.assert_no_fence_repeats();
}

#[tokio::test]
async fn members_survive_every_fault_of_etcd() {
    survives_every_fault(Etcd::start(1), "etcd: ").await;
}

#[tokio::test]
async fn members_survive_every_fault_of_postgres() {
    survives_every_fault(Postgres::start(), "PostgreSQL: ").await;
}

#[tokio::test]
async fn members_survive_every_fault_of_kubernetes() {
    survives_every_fault(Kubernetes::start(), "Kubernetes: ").await;
}

#[tokio::test]
async fn members_survive_a_locked_and_a_deleted_sqlite_file() {
    let mut pair = Pair::start(&yaml("sqlite:picket.db", QUICK), "").await;
    pair.wait_for_a_higher_fence("the start").await;
    let file = pair.site.path().join("picket.db");

    let frozen = rusqlite::Connection::open(&file).unwrap();
    frozen.execute_batch("BEGIN IMMEDIATE").unwrap();
    pair.wait_for_no_holder().await;
    frozen.execute_batch("ROLLBACK").unwrap();
    pair.wait_for_a_higher_fence("a lock").await;

    frozen.execute_batch("DELETE FROM picket_records").unwrap();
    drop(frozen);
    pair.wait_for_a_higher_fence("the loss of every record").await;

    for name in ["picket.db-wal", "picket.db-shm", "picket.db"] {
        fs::remove_file(pair.site.path().join(name)).unwrap();
        pair.wait_for_a_higher_fence(&format!("the loss of {name}")).await;
    }
    let newcomer = pair.site.member("c", &yaml("sqlite:picket.db", QUICK)).run().await;
    for member in &pair.members {
        member.terminate().await;
    }
    assert!(newcomer.wait_for_fence("jobs", 0).await > pair.assert_no_fence_repeats());
}

#[tokio::test]
async fn the_holder_keeps_its_fence_while_any_one_of_three_etcd_nodes_is_lost() {
    let mut etcd = Etcd::start(3);
    // A node that takes connections and has no quorum, as on the small side of a partition.
    let mut minority = Etcd::start(3);
    minority.nodes.truncate(1);
    let url = format!("{},127.0.0.1:{}", etcd.url(), minority.ports[0]);
    let mut pair = Pair::start(&yaml(&url, "ttl: 12s, renew: 200ms"), "").await;
    pair.wait_for_a_higher_fence("the start").await;
    let renewals_go_on = async || {
        for member in &pair.members {
            let renewals = async || member.metric("picket_renewal_seconds_count").await;
            let before = renewals().await;
            wait_until("more renewals", async || renewals().await > before + 2.0).await;
        }
        assert_eq!(pair.holder().await.map(|(_, fence)| fence), Some(pair.fence));
    };

    for node in 0..3 {
        etcd.nodes[node].freeze();
        renewals_go_on().await;
        etcd.nodes[node].thaw();
        etcd.wait_for(node);
    }
    let leads = |node: &usize| {
        let status = etcd.status(*node);
        status["leader"] == status["header"]["member_id"]
    };
    let leader = wait_for("a leader", async || (0..3).find(leads)).await;
    etcd.nodes[leader].stop();
    renewals_go_on().await;
    pair.hand_over().await;
}

#[tokio::test]
async fn members_move_to_a_promoted_replica_that_lacks_the_last_grants() {
    let mut primary = Postgres::start();
    let replica = primary.lagging_replica();
    let url = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres",
        primary.port, replica.port
    );
    let mut pair = Pair::start(&yaml(&url, QUICK), "").await;
    pair.hand_over().await;

    primary.server.stop();
    replica.sql("SELECT pg_promote()");
    pair.wait_for_a_higher_fence("a promotion").await;
    assert!(pair.assert_no_fence_repeats() > 10_000_000_000_000);
}

#[tokio::test]
async fn more_shards_than_an_etcd_transaction_holds_are_granted_and_handed_on() {
    let (etcd, site) = (Etcd::start(1), Site::new());
    let yaml = yaml(&etcd.url(), "ttl: 120s").replace("pin: context", "pin: context, shards: 300");
    let a = site.member("a", &yaml).run().await;
    a.wait_to_hold("jobs", 300).await;
    let b = site.member("b", &yaml).run().await;
    b.wait_to_hold("jobs", 150).await;
    a.terminate().await;
    b.wait_to_hold("jobs", 300).await;
    assert_eq!(BTreeSet::from_iter(b.held("jobs").await.into_values()).len(), 300);
}
