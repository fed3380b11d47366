//! The Python examples, as real processes behind a real gate.

use std::process::Command;

use tokio::net::TcpStream;

use super::{LONG_TTL, project_file};
use crate::support::http::Call;
use crate::support::picket::{Picket, Site};
use crate::support::process::{self, Process};
use crate::support::resource::Resource;
use crate::support::wait::wait_until;

pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
/// Made by tests/setup.
const VENV: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/examples-venv/bin");
pub const SHARDS: u32 = 64;

/// The service of examples/counters.yaml.
pub struct Counters {
    pub ledger: Resource,
    gate: Picket,
    yaml: String,
    site: Site,
}

impl Counters {
    pub async fn new(store: &str) -> Self {
        let (site, ledger) = (Site::new(), Resource::start().await);
        let gate = site.member("gate", "");
        let yaml = project_file("examples/counters.yaml")
            .replace("http://127.0.0.1:7420", &gate.url())
            .replace("127.0.0.1:8080", "$IP:27420")
            .replace("shards: 64", "shards: 64, budget: { operation: 120s, cleanup: 120s }")
            + store;
        gate.write_config(&yaml);
        Self { gate: gate.gate("ledger", &ledger.url(), &[]).await, ledger, yaml, site }
    }

    pub async fn sidecar(&self, name: &str) -> Picket {
        self.site.member(name, &self.yaml).run().await
    }

    /// A program in the member's pod.
    fn command(&self, member: &Picket, words: &[&str]) -> Command {
        let mut command = process::command(words[0]);
        command.args(&words[1..]).current_dir(EXAMPLES).env("LEDGER", self.gate.url());
        command.env("http_proxy", format!("http://{}", member.outbound()));
        command.env("PICKET_LISTEN__API", member.api().to_string());
        command
            .envs(["TRACES", "METRICS", "LOGS"].map(|it| (format!("OTEL_{it}_EXPORTER"), "none")));
        command
    }

    async fn serve(&self, member: &Picket, words: &[&str]) -> Process {
        let address = member.host.at(27420);
        let mut command = self.command(member, words);
        let app =
            Process::spawn(command.arg(address.to_string()), &member.config.with_extension("app"));
        wait_until("the application", async || TcpStream::connect(address).await.is_ok()).await;
        app
    }

    pub async fn app(&self, member: &Picket) -> Process {
        self.serve(member, &["python3", "counters.py"]).await
    }
}

pub fn add(url: &str, counter: &str) -> Call {
    Call::post(&format!("{url}/counters/{counter}"), "")
}

#[tokio::test]
async fn the_local_api_example_takes_its_turn_beside_the_services_own_handlers() {
    let counters = Counters::new(LONG_TTL).await;
    let a = counters.sidecar("a").await;
    let _app = counters.app(&a).await;
    add(&a.url(), "visits").send().await.ok();

    let mut command = counters.command(&a, &["python3", "local_api.py", "visits"]);
    let example = Process::spawn(&mut command, &a.config.with_extension("example"));
    assert!(example.exited().await.success());
    let fence = counters.ledger.arrivals().pop().unwrap().fence().unwrap();
    assert_eq!(example.stdout(), format!("visits is 2, under fence {fence}\n"));
    assert_eq!(add(&a.url(), "visits").send().await.text(), "3\n");
}

#[tokio::test]
async fn opentelemetry_carries_the_context_for_a_handler_that_is_refused_without_it() {
    let counters = Counters::new(LONG_TTL).await;
    let a = counters.sidecar("a").await;
    let (python, instrument) =
        (format!("{VENV}/python"), format!("{VENV}/opentelemetry-instrument"));

    let plain = counters.serve(&a, &[&python, "traced.py"]).await;
    let refused = add(&a.url(), "visits").send().await;
    assert_eq!((refused.status, &refused.json()["code"]), (428, &"no-context".into()));
    drop(plain);

    let _traced = counters.serve(&a, &[&instrument, &python, "traced.py"]).await;
    assert_eq!(add(&a.url(), "visits").send().await.ok().text(), "1\n");
    let write = counters.ledger.arrivals().pop().unwrap();
    assert!(write.fence().is_some() && write.header("traceparent").is_some());
    assert_eq!(write.header("baggage"), None);
}
