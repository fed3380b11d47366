//! The demo's folder, its processes, and the slow network between worker A and the gate.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::parts::call;
use crate::http::{
    Accepting, Client, HalfClose, Handler, Port, Refusal, Request, Response, Server, Unguarded,
    Upstream, Workers,
};
use crate::request::read_body;

pub const TTL: Duration = Duration::from_secs(4);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub struct Stage {
    children: Vec<Child>,
    folder: TempDir,
}

/// A worker and its sidecar.
pub struct Worker {
    processes: [Pid; 2],
    admin: SocketAddr,
    orders: ChildStdin,
    reports: Lines<BufReader<ChildStdout>>,
}

impl Stage {
    pub fn new() -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("picket-demo-").context("cannot make a folder")?;
        Ok(Self { children: Vec::new(), folder })
    }

    /// Starts the ledger and its gate, and gives their addresses.
    pub async fn ledger(&mut self) -> anyhow::Result<[SocketAddr; 2]> {
        let [ledger, gate] = free_addresses()?;
        self.configure("gate", "", &format!("url: 'http://{gate}'"))?;
        self.spawn("ledger", &format!("ledger {ledger}"))?;
        let flags = format!("--listen {gate} --upstream http://{ledger}");
        self.spawn("gate", &format!("picket -- -c gate.yaml gate ledger {flags}"))?;
        listening(&[ledger, gate]).await;
        Ok([ledger, gate])
    }

    pub async fn worker(&mut self, name: &str, gate: SocketAddr) -> anyhow::Result<Worker> {
        let [outbound, api, admin, ledger] = free_addresses()?;
        let listen = format!("outbound: '{outbound}', api: '{api}', admin: '{admin}'");
        self.configure(name, &listen, &format!("url: 'http://{gate}', listen: '{ledger}'"))?;
        let sidecar = pid(self.spawn(name, &format!("picket -- -c {name}.yaml run"))?)?;
        listening(&[admin, ledger]).await;
        let worker = self.spawn(&format!("worker-{name}"), &format!("worker {ledger}"))?;
        let (orders, reports) =
            worker.stdin.take().zip(worker.stdout.take()).context("no pipes")?;
        let reports = BufReader::new(reports).lines();
        Ok(Worker { processes: [sidecar, pid(worker)?], admin, orders, reports })
    }

    fn configure(&self, member: &str, listen: &str, resource: &str) -> std::io::Result<()> {
        let config = format!(
            "service: demo\nmember: {member}\nlisten: {{ {listen} }}\nleases: {{ leader: {{}} }}\n\
             store: {{ url: 'sqlite:picket.db', ttl: {TTL:?}, renew: 400ms, renew_within: 3s }}\n\
             resources: {{ ledger: {{ lease: leader, fence: gate, {resource} }} }}\n"
        );
        fs::write(self.folder.path().join(format!("{member}.yaml")), config)
    }

    /// In a process group of its own, so that Ctrl-C reaches the demo alone.
    fn spawn(&mut self, name: &str, part: &str) -> anyhow::Result<&mut Child> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("demo").args(part.split(' ')).env_clear().current_dir(&self.folder);
        let log = File::create(self.folder.path().join(format!("{name}.log")))?;
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
        self.children.push(command.spawn()?);
        self.children.last_mut().context("no child")
    }

    /// Never inside a write to the SQLite store, which would lock the other worker out.
    pub fn freeze(&self, worker: &Worker) -> anyhow::Result<()> {
        let store = rusqlite::Connection::open(self.folder.path().join("picket.db"))?;
        store.execute_batch("BEGIN IMMEDIATE")?;
        for process in worker.processes {
            kill_process(process, Signal::STOP)?;
            let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(process), changes)?;
        }
        Ok(())
    }

    pub fn logs(&self) -> String {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let logs = files.filter_map(|file| {
            let name = file.file_name().to_str()?.strip_suffix(".log")?.to_owned();
            Some(format!("--- the log of {name}\n{}", fs::read_to_string(file.path()).ok()?))
        });
        logs.collect()
    }

    /// Ends every process, and then removes the folder.
    pub async fn clear(mut self) -> std::io::Result<()> {
        for child in &mut self.children {
            child.kill().await?;
        }
        self.folder.close()
    }
}

impl Worker {
    pub async fn order(&mut self, amount: u64) -> std::io::Result<()> {
        self.orders.write_all(format!("{amount}\n").as_bytes()).await
    }

    /// The answer that the worker got.
    pub async fn deposit(&mut self, amount: u64) -> anyhow::Result<Value> {
        self.order(amount).await?;
        loop {
            let report = self.reports.next_line().await?.context("the worker has ended")?;
            if let Some(answer) = report.strip_prefix(&format!("{amount} ")) {
                return Ok(serde_json::from_str(answer)?);
            }
        }
    }

    /// Waits until its sidecar holds the lease.
    pub async fn fence(&self) -> anyhow::Result<String> {
        loop {
            let status = call(self.admin, "/status", None).await?;
            if let Some(fence) = status["leases"]["leader"]["held"][0]["fence"].as_str() {
                return Ok(fence.to_owned());
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    pub fn thaw(&self) -> rustix::io::Result<()> {
        self.processes.iter().try_for_each(|process| kill_process(*process, Signal::CONT))
    }
}

/// Passes requests on to the gate, but for one that it is told to catch.
pub struct Network {
    pub gate: Upstream,
    trap: Mutex<Option<oneshot::Sender<Request>>>,
}

impl Network {
    pub fn before(gate: SocketAddr) -> anyhow::Result<(Arc<Self>, SocketAddr, Accepting)> {
        let network = Arc::new(Self { gate: Upstream::new(gate.into(), None)?, trap: None.into() });
        let port = Port::bind(([127, 0, 0, 1], 0).into(), "another run")?;
        let (address, server) = (port.address, Server::new(HalfClose::HungUp));
        Ok((network.clone(), address, server.listen(port, &Workers::here(), None, network)))
    }

    pub fn catch_next(&self) -> oneshot::Receiver<Request> {
        let (trap, caught) = oneshot::channel();
        *self.trap.lock() = Some(trap);
        caught
    }
}

impl Handler for Network {
    async fn handle(&self, mut request: Request, _: &Client) -> Result<Response, Refusal> {
        let Some(trap) = self.trap.lock().take() else {
            return self.gate.forward(request, Unguarded).await;
        };
        read_body(&mut request).await?;
        // An error means that the demo is ending.
        let _ = trap.send(request);
        std::future::pending().await
    }
}

fn pid(child: &Child) -> anyhow::Result<Pid> {
    child.id().and_then(|id| Pid::from_raw(id as i32)).context("a process has ended")
}

fn free_addresses<const N: usize>() -> std::io::Result<[SocketAddr; N]> {
    let held: Vec<_> =
        (0..N).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
    let addresses: Vec<_> = held.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}

async fn listening(addresses: &[SocketAddr]) {
    for address in addresses {
        while TcpStream::connect(address).await.is_err() {
            sleep(LOOK_AGAIN).await;
        }
    }
}
