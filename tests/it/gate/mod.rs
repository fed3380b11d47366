//! `picket gate`, as a real process before a resource that records what reaches it.

mod demo;
mod draining;
mod effects;
mod only_one;
mod refusals;
mod restored;
mod takeover;
mod tls;

use std::sync::Arc;

use picket::fence::shard_of;
use picket::ownership::records::{self, SessionId, ShardRecord};
use picket::store::{self, Store};

use crate::support::http::{Call, Raw};
use crate::support::picket::{Finished, Picket, Site};
use crate::support::resource::Resource;
use crate::support::store::put;

/// A gate, with the test in the part of the sidecars: it grants shards and stamps requests.
struct Scene {
    gate: Picket,
    resource: Resource,
    shards: u32,
    yaml: String,
    store: Arc<dyn Store>,
    site: Site,
}

/// `settings` go into the resource's block.
fn yaml(shards: u32, settings: &str) -> String {
    format!(
        "service: bank\nleases: {{ accounts: {{ shards: {shards}, pin: context }} }}\n\
         resources:\n  ledger: {{ url: 'http://$IP:27410', lease: accounts, fence: gate, {settings} }}\n"
    )
}

const KEYED: &str = "route: '/accounts/{account}', key: path.account";
const WAITING: &str = "picket_gate_waiting";

impl Scene {
    async fn start(settings: &str) -> Self {
        Self::with(yaml(1, settings), &[]).await
    }

    async fn with(yaml: String, flags: &[&str]) -> Self {
        let (site, resource) = (Site::new(), Resource::start().await);
        let gate = site.member("gate", &yaml).gate("ledger", &resource.url(), flags).await;
        let config = picket::config::parse(&yaml.replace("$IP", "127.0.0.1"), site.path()).unwrap();
        let store = store::open(&config.store, &config.service).unwrap();
        Self { gate, resource, shards: config.leases[0].shards, yaml, store, site }
    }

    /// Grants shard 0 afresh, and gives the fence.
    async fn grant(&self) -> u64 {
        self.write_shard(0, Some(SessionId(1))).await
    }

    async fn write_shard(&self, shard: u32, session: Option<SessionId>) -> u64 {
        let name = records::shard_name("accounts", shard);
        let expected = self.store.get(&name).await.unwrap().map(|record| record.version);
        let value = records::encode(&ShardRecord { session, ..ShardRecord::default() });
        put(&*self.store, &name, expected, &value).await
    }

    /// The path of an account in that shard.
    fn account_in(&self, shard: u32) -> String {
        let key =
            (0..).map(|n| n.to_string()).find(|it| shard_of(it.as_bytes(), self.shards) == shard);
        format!("/accounts/{}", key.unwrap())
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Call {
        Call::new(method, &format!("{}{path}", self.gate.url()), body)
    }

    fn put(&self, fence: u64, path: &str, body: &str) -> Call {
        stamp(self.call("PUT", path, body), 0, fence)
    }

    fn get(&self, fence: u64, path: &str) -> Call {
        stamp(self.call("GET", path, ""), 0, fence)
    }

    /// Sends `PUT /x` under `fence`, from `rest` of the head on.
    async fn raw_put(&self, fence: u64, rest: &str) -> Raw {
        let mut raw = Raw::connect(self.gate.inbound()).await;
        raw.send(format!("PUT /x HTTP/1.1\r\nHost: ledger\r\nPicket-Fence: {fence}\r\n{rest}"))
            .await;
        raw
    }

    /// One more gate that is expected to end by itself.
    async fn refused_gate(&self, member: &Picket) -> Finished {
        let (listen, upstream) = (member.host.at(27430).to_string(), self.resource.url());
        member.output(&["gate", "ledger", "--listen", &listen, "--upstream", &upstream]).await
    }
}

fn stamp(call: Call, shard: u32, fence: u64) -> Call {
    call.header("picket-fence", fence).header("picket-shard", format!("bank/accounts/{shard}"))
}
