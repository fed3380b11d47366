//! Real picket processes on one real etcd, all on this machine.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use picket::ownership::records::{self, ShardRecord};
use picket::store::{self, Change, Kind};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::support::http::Call;
use crate::support::picket::{Picket, Site};
use crate::support::process::Process;
use crate::support::servers::Etcd;
use crate::world::{RENEW, TTL};

const REST: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(300);

/// Each column, the start of the lines of etcd's metrics that add up to it, and its unit.
const LOAD: [(&str, &str, f64); 5] = [
    ("Swaps", r#"grpc_server_started_total{grpc_method="Txn""#, 1.0),
    ("Reads", r#"grpc_server_started_total{grpc_method="Range""#, 1.0),
    ("Watch events", "etcd_debugging_mvcc_events_total", 1.0),
    ("kB sent", "etcd_network_client_grpc_sent_bytes_total", 1e3),
    ("etcd's CPU, ms", "process_cpu_seconds_total", 1e-3),
];

#[tokio::main(flavor = "current_thread")]
pub async fn report(members: usize, shards: u32) {
    let mut fleet = Fleet::new(shards).await;
    println!(
        "| {members} members, {shards} shards | Balanced after | Grants | {} |",
        LOAD.map(|it| it.0).join(" | ")
    );
    println!("| --- |{}", " --: |".repeat(2 + LOAD.len()));
    fleet.event("All start", |fleet| (0..members).for_each(|_| fleet.join())).await;
    fleet.event("One joins", Fleet::join).await;
    fleet.event("One is killed", |fleet| drop(fleet.members.remove(0))).await;

    sleep(TTL + RENEW).await;
    let (grants, load, cpu) = (fleet.grants().await, fleet.load().await, fleet.cpu());
    sleep(REST).await;
    let seconds = REST.as_secs_f64();
    let shares = fleet.cpu().into_iter().zip(cpu).map(|(now, then)| (now - then) / seconds * 100.0);
    println!("| At rest, each second | | |{}\n", fleet.load_since(load, seconds).await);
    assert_eq!(fleet.grants().await, grants, "shards moved at rest; is the machine busy?");

    println!("| A member at rest | Mean | Highest |\n| --- | --: | --: |");
    print_spread("CPU, % of a core", shares.collect(), 2);
    for (name, field) in [("Resident MB", "VmRSS:"), ("Of which its own", "RssAnon:")] {
        print_spread(name, fleet.members.iter().map(|it| it.megabytes(field)).collect(), 1);
    }
    let resident = sum(&fleet.etcd_metrics().await, "process_resident_memory_bytes");
    println!("\netcd then has {:.0} MB resident.\n", resident / 1e6);
}

fn print_spread(name: &str, values: Vec<f64>, digits: usize) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let highest = values.into_iter().fold(0.0, f64::max);
    println!("| {name} | {mean:.digits$} | {highest:.digits$} |");
}

/// Adds up the series whose lines start so.
fn sum(metrics: &str, start: &str) -> f64 {
    let lines = metrics.lines().filter(|line| line.starts_with(start));
    let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("there is no metric {start}"))
}

struct Member {
    process: Process,
    picket: Picket,
}

impl Member {
    fn cpu_seconds(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.pid())).unwrap();
        let stats = threads.flat_map(|it| fs::read_to_string(it?.path().join("schedstat")));
        stats.map(|it| it.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
    }

    fn megabytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.pid())).unwrap();
        sum(&status.replace(" kB", ""), field) * 1024.0 / 1e6
    }
}

struct Fleet {
    members: Vec<Member>,
    joined: usize,
    shards: u32,
    /// The member that each shard's record names, as a watch has shown it.
    holders: BTreeMap<String, Option<String>>,
    grants_seen: usize,
    changes: mpsc::Receiver<Change>,
    yaml: String,
    site: Site,
    etcd: Etcd,
}

impl Fleet {
    async fn new(shards: u32) -> Self {
        let (site, etcd) = (Site::new(), Etcd::start(1));
        let yaml = format!(
            "service: scale\nstore: {{ url: '{}' }}\n\
             leases: {{ work: {{ shards: {shards}, pin: context }} }}\n",
            etcd.url()
        );
        let config = picket::config::load(&site.member("watcher", &yaml).config).unwrap();
        let store = store::open(&config.store, &config.service).unwrap();
        let (sender, mut changes) = mpsc::channel(1 << 16);
        tokio::spawn(async move { store.watch(sender).await });
        changes.recv().await;
        let (members, holders) = Default::default();
        Self { members, joined: 0, shards, holders, grants_seen: 0, changes, yaml, site, etcd }
    }

    /// Does not wait for it to be ready.
    fn join(&mut self) {
        self.joined += 1;
        let picket = self.site.member(&format!("m{}", self.joined), &self.yaml);
        self.members.push(Member { process: picket.spawn(&["run"]), picket });
    }

    async fn event(&mut self, name: &str, happen: impl FnOnce(&mut Self)) {
        sleep(RENEW).await;
        let (load, grants, started) = (self.load().await, self.grants_seen, Instant::now());
        happen(self);
        timeout(PATIENCE, self.balanced()).await.expect("it never balanced");
        let (took, load) = (started.elapsed().as_secs_f64(), self.load_since(load, 1.0).await);
        println!("| {name} | {took:.1} s | {} |{load}", self.grants_seen - grants);
    }

    /// Goes by the records, since asking the members would cost them CPU.
    async fn balanced(&mut self) {
        loop {
            sleep(Duration::from_millis(20)).await;
            while let Ok(change) = self.changes.try_recv() {
                self.note(change);
            }
            if self.records_are_even() {
                return;
            }
        }
    }

    fn note(&mut self, change: Change) {
        assert_ne!(change, Change::Unknown, "the benchmark's own watch broke");
        if let Change::Written(record) = change
            && record.name.kind == Kind::Shard
        {
            let holder = records::decode::<ShardRecord>(&record).unwrap().member;
            self.grants_seen += usize::from(holder.is_some());
            self.holders.insert(record.name.id, holder);
        }
    }

    fn records_are_even(&self) -> bool {
        let mut loads: BTreeMap<_, u32> =
            self.members.iter().map(|it| (&it.picket.name, 0)).collect();
        for holder in self.holders.values().flatten() {
            loads.entry(holder).and_modify(|load| *load += 1);
        }
        let (most, least) = (loads.values().max().unwrap(), loads.values().min().unwrap());
        loads.values().sum::<u32>() == self.shards && most - least <= 1
    }

    /// By the members' own count, which must also show every shard in use.
    async fn grants(&self) -> f64 {
        let (mut grants, mut held) = (0.0, 0.0);
        for Member { picket, .. } in &self.members {
            let metrics = picket.ask("/metrics").send().await.text();
            grants += sum(&metrics, "picket_grants_total");
            held += sum(&metrics, "picket_shards_held");
        }
        assert_eq!(held, f64::from(self.shards));
        grants
    }

    fn cpu(&self) -> Vec<f64> {
        self.members.iter().map(Member::cpu_seconds).collect()
    }

    async fn etcd_metrics(&self) -> String {
        Call::get(&format!("http://127.0.0.1:{}/metrics", self.etcd.ports[0])).send().await.text()
    }

    async fn load(&self) -> [f64; LOAD.len()] {
        let metrics = self.etcd_metrics().await;
        LOAD.map(|(_, series, unit)| sum(&metrics, series) / unit)
    }

    /// As cells of a row.
    async fn load_since(&self, before: [f64; LOAD.len()], seconds: f64) -> String {
        let grown = self.load().await.into_iter().zip(before).map(|(now, then)| now - then);
        grown.map(|it| format!(" {:.0} |", it / seconds)).collect()
    }
}
