//! The real binary, started from YAML text in a temporary folder.
//!
//! ```text
//! let (site, resource) = (Site::new(), Resource::start().await);
//! let a = site.member("a", &yaml).run().await;
//! let gate = site.member("gate", &yaml).gate("reports", &resource.url(), &[]).await;
//! let fence = a.wait_for_fence("leader", 0).await;
//! Call::put(&format!("{}/x", gate.url()), "1").via(a.outbound()).send().await;
//! ```

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::rc::Rc;

use serde_json::Value;
use tempfile::TempDir;

use super::http::Call;
use super::process::{self, Process};
use super::wait::{PATIENCE, wait_for, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_picket");

/// A loopback address that no other test has, in this run or another, so every port on it is free.
pub struct Host {
    pub ip: Ipv4Addr,
    _claim: TcpListener,
}

impl Host {
    pub fn new() -> Self {
        let claim = || {
            let ip = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
            Some(Self { ip, _claim: TcpListener::bind((ip, 27409)).ok()? })
        };
        (0..100).find_map(|_| claim()).expect("no loopback address is free")
    }

    /// Use ports from 27420 to 32767: the kernel hands out higher ones.
    pub fn at(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }
}

/// One test's folder. Its members share the default store, `picket.db`.
pub struct Site {
    folder: Rc<TempDir>,
}

impl Site {
    pub fn new() -> Self {
        Self { folder: Rc::new(TempDir::new().unwrap()) }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes `NAME.yaml`, with the member's own address for `$IP`. Variables give it its name,
    /// and so its own `state_dir`, and put its four ports on its own address.
    pub fn member(&self, name: &str, yaml: &str) -> Picket {
        let mut picket = Picket {
            process: None,
            name: name.to_owned(),
            host: Host::new(),
            config: self.path().join(format!("{name}.yaml")),
            variables: BTreeMap::new(),
            arguments: Vec::new(),
            spawned: Cell::new(0),
            folder: self.folder.clone(),
        };
        picket.write_config(yaml);
        picket = picket.env("PICKET_MEMBER", name).env("PICKET_CONFIG", format!("{name}.yaml"));
        for (port, name) in (27410..).zip(["INBOUND", "OUTBOUND", "API", "ADMIN"]) {
            let address = picket.host.at(port);
            picket = picket.env(&format!("PICKET_LISTEN__{name}"), address);
        }
        picket
    }
}

/// A member or a gate. Once started it is also its [`Process`]: `terminate`, `kill`, `log`, …
pub struct Picket {
    process: Option<Process>,
    pub name: String,
    pub host: Host,
    pub config: PathBuf,
    variables: BTreeMap<String, String>,
    arguments: Vec<String>,
    spawned: Cell<u32>,
    folder: Rc<TempDir>,
}

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Picket {
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.to_owned(), value.to_string());
        self
    }

    /// Leaves out the variables whose names start so, such as `PICKET_LISTEN__`.
    pub fn without_env(mut self, prefix: &str) -> Self {
        self.variables.retain(|name, _| !name.starts_with(prefix));
        self
    }

    pub fn write_config(&self, yaml: &str) {
        fs::write(&self.config, yaml.replace("$IP", &self.host.ip.to_string())).unwrap();
    }

    /// `picket run`, once it is ready.
    pub async fn run(self) -> Self {
        self.start(&["run"]).await
    }

    /// `picket gate` at [`Picket::url`], once it is ready.
    pub async fn gate(self, resource: &str, upstream: &str, flags: &[&str]) -> Self {
        let [listen, admin] = [self.inbound(), self.admin()].map(|it| it.to_string());
        let own =
            ["gate", resource, "--listen", &listen, "--upstream", upstream, "--admin", &admin];
        self.start(&[&own, flags].concat()).await
    }

    /// Any command that serves the admin port, once it is ready.
    pub async fn start(mut self, arguments: &[&str]) -> Self {
        self.arguments = arguments.iter().map(|it| it.to_string()).collect();
        self.restart().await;
        self
    }

    /// Kills it if it still runs, and starts it again with the same ports and state.
    pub async fn restart(&mut self) {
        self.process = None;
        let arguments: Vec<_> = self.arguments.iter().map(String::as_str).collect();
        self.process = Some(self.spawn(&arguments));
        wait_until(&format!("{} to be ready", self.name), async || {
            assert_eq!(self.exit_status(), None, "{} has ended", self.name);
            self.ask("/readyz").try_send().await.is_ok_and(|reply| reply.status == 200)
        })
        .await;
    }

    /// `picket ARGUMENTS` with this member's config and variables, in the site's folder.
    /// `PICKET_BINARY` names another build to run.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command =
            process::command(&std::env::var("PICKET_BINARY").unwrap_or(BINARY.into()));
        command.args(arguments).envs(&self.variables).current_dir(self.folder.path());
        command
    }

    /// One more process of this member, such as `exec -- sh -c …`. It is not waited for.
    pub fn spawn(&self, arguments: &[&str]) -> Process {
        let number = self.spawned.replace(self.spawned.get() + 1);
        let files = self.folder.path().join(format!("{}-{number}", self.name));
        Process::spawn(&mut self.command(arguments), &files)
    }

    /// Runs a command such as `status --json` or `rejoin` to its end.
    pub async fn output(&self, arguments: &[&str]) -> Finished {
        let process = self.spawn(arguments);
        Finished { status: process.exited().await, stdout: process.stdout(), stderr: process.log() }
    }

    pub fn freeze(&self) {
        self.freeze_process(self);
    }

    /// Never inside a write to the site's SQLite store, which would lock the others out.
    pub fn freeze_process(&self, process: &Process) {
        let file = self.folder.path().join("picket.db");
        let _writing = file.exists().then(|| {
            let database = rusqlite::Connection::open(file).unwrap();
            database.busy_timeout(PATIENCE).unwrap();
            database.execute_batch("BEGIN IMMEDIATE").unwrap();
            database
        });
        process.freeze();
    }

    /// Also where a gate listens.
    pub fn inbound(&self) -> SocketAddr {
        self.host.at(27410)
    }

    pub fn outbound(&self) -> SocketAddr {
        self.host.at(27411)
    }

    pub fn api(&self) -> SocketAddr {
        self.host.at(27412)
    }

    pub fn admin(&self) -> SocketAddr {
        self.host.at(27413)
    }

    /// `http://` and [`Picket::inbound`], which is known before it starts.
    pub fn url(&self) -> String {
        format!("http://{}", self.inbound())
    }

    /// A GET on the admin port.
    pub fn ask(&self, path: &str) -> Call {
        Call::get(&format!("http://{}{path}", self.admin()))
    }

    pub async fn status(&self) -> Value {
        self.ask("/status").send().await.json()
    }

    /// The fence of each shard that it holds.
    pub async fn held(&self, lease: &str) -> BTreeMap<u32, u64> {
        let status = self.status().await;
        let held = status["leases"][lease]["held"].as_array().expect("no such lease").iter();
        let fence = |it: &Value| it["fence"].as_str().unwrap().parse().unwrap();
        held.map(|it| (it["shard"].as_u64().unwrap() as u32, fence(it))).collect()
    }

    pub async fn wait_for_fence(&self, lease: &str, shard: u32) -> u64 {
        let what = format!("{} to hold shard {shard} of {lease}", self.name);
        wait_for(&what, async || self.held(lease).await.remove(&shard)).await
    }

    pub async fn wait_to_hold(&self, lease: &str, shards: usize) {
        let what = format!("{} to hold {shards} shards of {lease}", self.name);
        wait_until(&what, async || self.held(lease).await.len() == shards).await;
    }

    /// The value of a series that must exist, as in `picket_grants_total{lease="leader"}`.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.ask("/metrics").send().await.text();
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
    }

    pub async fn wait_for_metric(&self, series: &str, value: f64) {
        let what = format!("{series} to be {value}");
        wait_until(&what, async || self.metric(series).await == value).await;
    }
}

impl Deref for Picket {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.process.as_ref().expect("it has not been started")
    }
}
