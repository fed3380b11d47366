//! Takeover times and store load for each store, beside client-go's leader election.

mod candidate;
mod guard;
mod rest;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/support/servers/mod.rs"]
mod servers;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use self::candidate::Candidate;
use self::rest::{Fleet, MEMBERS};
use self::servers::{Etcd, Kubernetes, Postgres, command, lasting_port};

const PICKET: &str = env!("CARGO_BIN_EXE_picket");
const TRIALS: u32 = 5;
/// Picket's default, and client-go's retry period.
const RENEW: Duration = Duration::from_secs(2);

/// One way to elect a leader, and what its log says on standby and on winning.
struct Election<'a> {
    command: Box<dyn Fn(&str) -> Command + Sync + 'a>,
    standing_by: &'static str,
    leading: &'static str,
}

struct Pair {
    leader: Candidate,
    standby: Candidate,
    led_since: Instant,
}

impl Election<'_> {
    fn pair(&self) -> Pair {
        let lease = unique_name();
        let leader = Candidate::start((self.command)(&lease));
        let led_since = leader.logs(self.leading);
        let standby = Candidate::start((self.command)(&lease));
        standby.logs(self.standing_by);
        Pair { leader, standby, led_since }
    }

    /// Seconds from `signal` to the standby's lead. The trials strike at evenly spread points
    /// between two renewals, and the first of them just after one, which is the worst case.
    fn trial(&self, number: u32, pair: Pair, signal: Signal) -> f64 {
        let renewals = pair.led_since.elapsed().div_duration_f64(RENEW) as u32 + 2;
        let phase = RENEW * number / TRIALS + Duration::from_millis(20);
        sleep((RENEW * renewals + phase).saturating_sub(pair.led_since.elapsed()));
        let struck = pair.leader.signal(signal);
        let took = pair.standby.logs(self.leading).checked_duration_since(struck);
        took.expect("the leader lost its lease too early; is the machine busy?").as_secs_f64()
    }
}

/// Each election's median and worst time, with all trials side by side.
fn takeovers(elections: &[Election], signal: Signal) -> Vec<(f64, f64)> {
    let pairs = side_by_side(elections, |election| (0..TRIALS).map(|_| election.pair()).collect());
    side_by_side(elections.iter().zip(pairs), |(election, pairs): (_, Vec<Pair>)| {
        let trial = |(number, pair)| election.trial(number, pair, signal);
        let times = side_by_side((0..).zip(pairs), trial);
        (median(times.clone()), times.into_iter().fold(0.0, f64::max))
    })
}

struct Bench<'a> {
    folder: &'a Path,
    kubeconfig: &'a Path,
}

impl Bench<'_> {
    fn config(&self, service: &str, url: &str, timing: &str, shards: u32) -> PathBuf {
        let file = self.folder.join(unique_name());
        let [outbound, api, admin] = [(); 3].map(|()| format!("'127.0.0.1:{}'", lasting_port()));
        let yaml = format!(
            "service: {service}\nstate_dir: {}.state\nstore: {{ url: '{url}', {timing} }}\n\
             listen: {{ outbound: {outbound}, api: {api}, admin: {admin} }}\n\
             leases: {{ work: {{ shards: {shards}, pin: context }} }}\n",
            file.display()
        );
        fs::write(&file, yaml).unwrap();
        file
    }

    fn member(&self, config: &Path) -> Command {
        let mut member = command(&format!("{PICKET} run -c {}", config.display()));
        member.env("KUBECONFIG", self.kubeconfig);
        member
    }

    fn picket<'a>(&'a self, url: &'a str, timing: &'a str) -> Election<'a> {
        let command = Box::new(move |lease: &str| self.member(&self.config(lease, url, timing, 1)));
        Election { command, standing_by: "opened a session", leading: "gained a shard" }
    }

    fn scheduler(&self) -> Election<'_> {
        let command = Box::new(|lease: &str| {
            command(&format!(
                "{}/kube-scheduler --kubeconfig {} --secure-port 0 --leader-elect-resource-name {lease}",
                Kubernetes::BIN,
                self.kubeconfig.display()
            ))
        });
        Election { command, standing_by: "attempting to acquire", leading: "successfully acquired" }
    }
}

fn main() {
    let folder = TempDir::new().unwrap();
    report_stores(folder.path());
    guard::report(folder.path());
}

fn report_stores(folder: &Path) {
    let (cluster, etcd, postgres) = (Kubernetes::start(), Etcd::start(3), Postgres::start());
    let (_pooler, pooler_port) = postgres.pooler(&["postgres"]);
    let bench = Bench { folder, kubeconfig: &cluster.kubeconfig };
    let stores = [
        ("SQLite", "sqlite:picket.db".to_owned()),
        ("Kubernetes", "kubernetes".to_owned()),
        ("etcd, 3 nodes", etcd.url()),
        ("PostgreSQL", postgres.url("postgres")),
        (
            "PostgreSQL through PgBouncer",
            format!("postgres://postgres@127.0.0.1:{pooler_port}/postgres"),
        ),
    ];
    let pickets =
        |timing| stores.iter().map(|(_, url)| bench.picket(url, timing)).collect::<Vec<_>>();

    eprintln!("crashes …");
    let elections = [pickets(""), pickets("ttl: 15s, renew: 2s"), vec![bench.scheduler()]];
    let crashes = takeovers(&elections.into_iter().flatten().collect::<Vec<_>>(), Signal::KILL);
    eprintln!("releases …");
    let alone = |election| takeovers(&[election], Signal::TERM)[0];
    let releases: Vec<_> = pickets("").into_iter().chain([bench.scheduler()]).map(alone).collect();
    eprintln!("writes at rest …");
    let fleets = side_by_side(&stores, |(_, url)| {
        side_by_side([1, 4096], |n| Fleet::settled(&bench, url, n))
    });
    let rest = side_by_side(fleets, |fleets| side_by_side(fleets, Fleet::writes_a_second));

    let seconds = |(median, worst): (f64, f64)| format!("{median:.2} s ({worst:.2})");
    let millis =
        |(median, worst): (f64, f64)| format!("{:.0} ms ({:.0})", median * 1e3, worst * 1e3);
    println!(
        "Median (worst) of {TRIALS}. Writes are those of {MEMBERS} members that renew every {RENEW:?}.\n"
    );
    println!(
        "| Store | Crash, `ttl` 8 s | Crash, `ttl` 15 s | SIGTERM | Writes a second, 1 shard | 4,096 shards |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");
    let count = stores.len();
    for (n, (name, _)) in stores.iter().enumerate() {
        let (short, long, release) =
            (seconds(crashes[n]), seconds(crashes[count + n]), millis(releases[n]));
        println!(
            "| {name} | {short} | {long} | {release} | {:.2} | {:.2} |",
            rest[n][0], rest[n][1]
        );
    }
    println!(
        "| client-go (kube-scheduler) | | {} | {} | | |",
        seconds(crashes[2 * count]),
        millis(releases[count])
    );
}

fn side_by_side<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    run: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| run(input))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("bench-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
