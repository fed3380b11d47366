//! Three members, a gate, two resources and a store, under load.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket::fence::shard_of;

use super::history::{self, Violations};
use super::network::{Link, Network};
use super::store::Store;
use super::workload::{self, App, Clients, Ledger};
use crate::support::picket::{Picket, Site};
use crate::support::resource::serve;
use crate::support::servers::Postgres;
use crate::support::wait::wait_until;

pub const LEASE: &str = "keys";
pub const SHARDS: u32 = 4;
const CLIENTS: usize = 8;

pub struct Cluster {
    pub members: Vec<Member>,
    pub gate: Picket,
    pub gate_to_store: Option<Link>,
    pub store: Store,
    clients: Arc<Clients>,
    ledger: Arc<Ledger>,
    database: Option<Postgres>,
    _network: Network,
}

pub struct Member {
    pub sidecar: Picket,
    pub to_store: Option<Link>,
    pub to_ledger: Link,
    /// The application's own way there.
    pub to_database: Option<Link>,
}

fn yaml(ttl: Duration, database: Option<&Postgres>) -> String {
    let [ttl, renew, within] = [ttl, ttl / 6, ttl * 2 / 3].map(|it| it.as_millis());
    let (fence, sql) = match database.map(|it| it.url("postgres")) {
        Some(url) => ("gate", format!("database: {{ url: '{url}', lease: {LEASE}, fence: sql }}")),
        None => ("none", String::new()),
    };
    format!(
        "
service: faults
threads: 1
app: {{ url: 'http://127.0.0.1:1' }}
store: {{ ttl: {ttl}ms, renew: {renew}ms, renew_within: {within}ms }}
leases:
  {LEASE}: {{ shards: {SHARDS}, budget: {{ operation: 1s, cleanup: 500ms }} }}
operations:
  set:
    input: {{ route: 'POST /set/{{key}}' }}
    owner: {{ lease: {LEASE}, key: path.key }}
resources:
  ledger:
    url: http://ledger.test
    lease: {LEASE}
    route: /keys/{{key}}
    key: path.key
    fence: {fence}
    max_request_time: 2s
  {sql}
"
    )
}

/// One key of each kind in each shard.
fn keys(kinds: &[&str]) -> Vec<String> {
    let find = |kind, shard| {
        (0..).map(|n| format!("{kind}-{n}")).find(|key| shard_of(key.as_bytes(), SHARDS) == shard)
    };
    kinds.iter().flat_map(|kind| (0..SHARDS).flat_map(move |shard| find(kind, shard))).collect()
}

impl Cluster {
    /// Without `fenced`, the ledger has `fence: none`, its gate only observes, and there is no database.
    pub async fn start(site: &Site, store: Store, fenced: bool) -> Self {
        let (network, ledger) = (Network::start(), Arc::<Ledger>::default());
        let database = fenced.then(Postgres::start);
        let yaml = yaml(store.ttl(), database.as_ref());
        let shared = ledger.clone();
        let upstream = network.listen(|port| serve(port, move |it| shared.clone().handle(it)));
        let (gate, gate_to_store) = store.attach(site.member("gate", &yaml), &network);
        if let Some(database) = &database {
            database.sql(workload::TABLE);
            database.sql(&gate.output(&["sql", "--table", "history"]).await.stdout);
        }
        let flags: &[_] = if fenced { &[] } else { &["--observe"] };
        let gate = gate.gate("ledger", &format!("http://{upstream}"), flags).await;

        let mut members = Vec::new();
        for name in ["a", "b", "c"] {
            let (sidecar, to_store) = store.attach(site.member(name, &yaml), &network);
            let to_ledger = network.link_to(gate.inbound());
            let to_database =
                database.as_ref().map(|it| network.link_to(([127, 0, 0, 1], it.port).into()));
            let app = Arc::new(App {
                outbound: sidecar.outbound(),
                database: to_database.as_ref().map(|link| link.address),
                connections: Default::default(),
            });
            let app = network.listen(|port| serve(port, move |it| app.clone().handle(it)));
            let sidecar = sidecar
                .env("PICKET_APP__URL", format!("http://{app}"))
                .env("PICKET_RESOURCES__LEDGER__VIA", format!("http://{}", to_ledger.address));
            members.push(Member { sidecar: sidecar.run().await, to_store, to_ledger, to_database });
        }
        let clients = Arc::new(Clients {
            members: members.iter().map(|member| member.sidecar.url()).collect(),
            keys: keys(if fenced { &["http", "sql"] } else { &["http"] }),
            last_value: 0.into(),
            told: Default::default(),
        });
        for _ in 0..CLIENTS {
            network.runtime.spawn(clients.clone().run());
        }
        Self { members, gate, gate_to_store, store, clients, ledger, database, _network: network }
    }

    /// Waits until every key of these shards has taken a value that was sent after this call.
    pub async fn wait_for_writes(&self, shards: impl IntoIterator<Item = u32>) {
        let (shards, sent) = (Vec::from_iter(shards), self.clients.last_value.load(Relaxed));
        for key in &self.clients.keys {
            if shards.contains(&shard_of(key.as_bytes(), SHARDS)) {
                let is_new = async || self.clients.told.lock().latest.get(key) > Some(&sent);
                wait_until(&format!("a write to {key}"), is_new).await;
            }
        }
    }

    /// Also prints the size of the history.
    pub fn check(&self) -> Violations {
        // Taken first, so that all that the clients know of is in the histories.
        let told = self.clients.told.lock().clone();
        let rows = self.database.as_ref().map(|it| it.sql("SELECT * FROM history ORDER BY place"));
        let (rows, entries) =
            (workload::parse_rows(&rows.unwrap_or_default()), self.ledger.history.lock().clone());
        println!(
            "{} sent, {} acknowledged, {} refused; {} writes in the ledger and {} in the database",
            self.clients.last_value.load(Relaxed),
            told.applied.len(),
            told.not_applied.len(),
            entries.iter().filter(|it| it.write.is_some()).count(),
            rows.len(),
        );
        history::check(&[entries, rows], &told)
    }
}
