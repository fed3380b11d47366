//! `picket run`, as real processes between an application and a resource that record what they get.

mod admission;
mod api;
mod contexts;
mod examples;
mod fences;
mod manual;
mod opensearch;
mod page;
mod pinning;
mod rejoin;
mod routing;
mod safety;
mod scenarios;
mod tenants;

use std::ops::Deref;

use picket::fence::shard_of;
use tokio::task::JoinHandle;

use crate::support::http::{Call, Raw, Reply};
use crate::support::picket::{Picket, Site};
use crate::support::resource::{Hold, Resource};
use crate::support::wait::wait_until;

/// No test is patient enough to see this run out, so whatever moves was handed over.
const LONG_TTL: &str = "store: { ttl: 120s, renew: 1s }";
const SHORT_TTL: &str = "store: { ttl: 4s, renew: 500ms, renew_within: 3s }";
const SHARDS: u32 = 6;
const WAITING: &str = r#"picket_queue_depth{lease="accounts"}"#;

fn project_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn api(member: &Picket, method: &str, path: &str, body: &str) -> Call {
    Call::new(method, &format!("http://{}/v1/{path}", member.api()), body)
}

/// Nobody can write to the site's store while the result lives.
fn block_store(site: &Site) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(site.path().join("picket.db")).unwrap();
    database.busy_timeout(crate::support::wait::PATIENCE).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    database
}

/// Copies of an unmodified worker, whose requests the test makes.
struct Workers {
    resource: Resource,
    yaml: String,
    site: Site,
}

impl Workers {
    async fn new(store: &str) -> Self {
        Self::with(store, "url: '$URL', listen: '$IP:27420', fence: gate").await
    }

    /// `$URL` in the resource's `settings` is its server.
    async fn with(store: &str, settings: &str) -> Self {
        let resource = Resource::start().await;
        let yaml = format!(
            "service: jobs\n{store}\nleases: {{ leader: {{}} }}\n\
             resources: {{ reports: {{ lease: leader, {settings} }} }}"
        );
        Self { yaml: yaml.replace("$URL", &resource.url()), resource, site: Site::new() }
    }

    async fn standby(&self, name: &str) -> Picket {
        self.site.member(name, &self.yaml).run().await
    }

    async fn leader(&self) -> (Picket, u64) {
        let member = self.standby("a").await;
        let fence = member.wait_for_fence("leader", 0).await;
        (member, fence)
    }

    fn call(&self, member: &Picket, method: &str, path: &str) -> Call {
        Call::new(method, &format!("{}{path}", self.resource.url()), "").via(member.outbound())
    }

    /// The fence with which a write arrives.
    async fn write(&self, member: &Picket) -> u64 {
        self.call(member, "PUT", "/x").send().await.ok();
        self.resource.arrivals().last().unwrap().fence().unwrap()
    }

    async fn assert_blocked(&self, member: &Picket) {
        let before = self.resource.arrivals().len();
        for method in ["PUT", "GET"] {
            self.call(member, method, "/x").send().await.assert_refused(503, "not-holder");
        }
        assert_eq!(self.resource.arrivals().len(), before);
    }

    /// A write of ten bytes, of which five have reached the resource.
    async fn begin_upload(&self, member: &Picket) -> Raw {
        let mut upload = Raw::connect(member.host.at(27420)).await;
        upload
            .send("PUT /upload HTTP/1.1\r\nHost: reports\r\nContent-Length: 10\r\n\r\nfirst")
            .await;
        self.resource.wait_for(|it| it.body == b"first").await;
        upload
    }
}

/// A sharded service. The test plays its handlers, with the contexts that reach the applications.
struct Service {
    ledger: Resource,
    yaml: String,
    site: Site,
}

struct Pod {
    picket: Picket,
    app: Resource,
}

/// A request whose handler runs until it is told to answer.
struct Handler {
    context: String,
    fence: u64,
    caller: JoinHandle<Reply>,
    hold: Hold,
}

const SERVICE: &str = "
service: bank
leases:
  accounts: { shards: 6, budget: { operation: 120s, cleanup: 120s } }
  maintenance: {}
resources:
  ledger: { url: '$LEDGER', lease: accounts, route: '/accounts/{id}', key: path.id, fence: resource }
operations:
  revise: { input: { route: 'PUT /accounts/{id}' }, owner: { lease: accounts, key: path.id } }
  query: { input: { route: POST /query }, owner: { lease: accounts, key: query.id } }
  header: { input: { route: POST /header }, owner: { lease: accounts, key: header.x-id } }
  body: { input: { route: POST /body }, owner: { lease: accounts, key: body.account.id } }
  compact: { input: { route: POST /compact }, owner: { lease: maintenance } }
";

impl Service {
    /// `more` goes after the operations: indented for one more of them, or a new top-level key.
    async fn new(store: &str, more: &str) -> Self {
        let ledger = Resource::start().await;
        let yaml = format!("{store}{SERVICE}{more}").replace("$LEDGER", &ledger.url());
        Self { ledger, yaml, site: Site::new() }
    }

    fn replacing(mut self, old: &str, new: &str) -> Self {
        assert!(self.yaml.contains(old), "no {old:?} in the config");
        self.yaml = self.yaml.replace(old, new);
        self
    }

    async fn pod(&self, name: &str) -> Pod {
        self.pod_from(self.site.member(name, &self.yaml)).await
    }

    async fn pod_from(&self, member: Picket) -> Pod {
        let app = Resource::start().await;
        Pod { picket: member.env("PICKET_APP__URL", app.url()).run().await, app }
    }

    async fn alone(&self) -> Pod {
        let pod = self.pod("a").await;
        pod.wait_to_hold("accounts", SHARDS as usize).await;
        pod
    }

    /// Two members with half of the shards each. The first leads.
    async fn pair(&self) -> (Pod, Pod) {
        let a = self.alone().await;
        a.wait_for_fence("maintenance", 0).await;
        let b = self.pod("b").await;
        wait_for_spread(&[&a, &b], "accounts", SHARDS).await;
        (a, b)
    }

    /// A handler's request for an account at the ledger.
    fn ledger(&self, pod: &Pod, method: &str, account: &str) -> Call {
        let url = format!("{}/accounts/{account}", self.ledger.url());
        Call::new(method, &url, "").via(pod.outbound())
    }

    fn write(&self, pod: &Pod, account: &str, context: &str) -> Call {
        self.ledger(pod, "PUT", account).header("picket-context", context)
    }

    /// Waits until the context is dead, and then shows that neither a write nor a read leaves.
    async fn assert_dies(&self, pod: &Pod, account: &str, context: &str) -> String {
        let ask = api(pod, "GET", "context", "").header("picket-context", context);
        wait_until("the context to die", async || ask.clone().send().await.status != 200).await;
        let before = self.ledger.arrivals().len();
        let read = self.ledger(pod, "GET", account).header("picket-context", context);
        read.send().await.assert_refused(409, "revoked");
        let refused = self.write(pod, account, context).send().await;
        refused.assert_refused(409, "revoked");
        assert_eq!(self.ledger.arrivals().len(), before);
        refused.text()
    }
}

impl Pod {
    fn call(&self, method: &str, target: &str, body: &str) -> Call {
        Call::new(method, &format!("{}{target}", self.url()), body)
    }

    fn revise(&self, account: &str) -> Call {
        self.call("PUT", &format!("/accounts/{account}"), "")
    }

    /// An account whose shard this member holds.
    async fn own_account(&self) -> String {
        account_in(*self.held("accounts").await.keys().next().unwrap())
    }

    async fn handler(&self, account: &str) -> Handler {
        self.handler_of(self.revise(account)).await
    }

    /// `call` must lead to this member's application.
    async fn handler_of(&self, call: Call) -> Handler {
        let (hold, id) = (self.app.hold("/"), fastrand::u64(..).to_string());
        let caller = call.header("x-call", &id).spawn();
        let arrival = self.app.wait_for(|it| it.complete && it.header("x-call") == Some(&id)).await;
        let context = arrival.header("picket-context").unwrap().to_owned();
        Handler { context, fence: arrival.fence().unwrap(), caller, hold }
    }

    /// Sends a request that has to wait, and returns once it is the `place`th to do so.
    async fn queue(&self, call: Call, place: u32) -> JoinHandle<Reply> {
        let caller = call.spawn();
        self.wait_for_metric(WAITING, place.into()).await;
        caller
    }

    fn last(&self) -> crate::support::resource::Arrival {
        self.app.arrivals().pop().expect("nothing has reached the application")
    }
}

impl Deref for Pod {
    type Target = Picket;

    fn deref(&self) -> &Picket {
        &self.picket
    }
}

impl Handler {
    async fn answer(self) -> Reply {
        drop(self.hold);
        self.caller.await.unwrap()
    }
}

fn shard(account: &str) -> u32 {
    shard_of(account.as_bytes(), SHARDS)
}

fn accounts_in(wanted: u32) -> impl Iterator<Item = String> {
    (0..).map(|number| number.to_string()).filter(move |account| shard(account) == wanted)
}

fn account_in(shard: u32) -> String {
    accounts_in(shard).next().unwrap()
}

/// Until each holds its share, and all know of every owner.
async fn wait_for_spread(members: &[&Picket], lease: &str, shards: u32) {
    wait_until("an even spread", async || {
        let mut views = Vec::new();
        for member in members {
            views.push(member.status().await["leases"][lease].take());
        }
        let share = shards as usize / members.len();
        views.iter().all(|view| {
            (share..=share + 1).contains(&view["held"].as_array().unwrap().len())
                && view["owners"] == views[0]["owners"]
                && view["owners"].as_array().unwrap().iter().all(|owner| owner.is_string())
        })
    })
    .await;
}
