//! What picket does to traffic on the wire, on each of its legs.

mod clients;
mod framing;
mod hangups;
mod http2;
mod limits;
mod protection;
mod queues;
mod streams;
mod times;
mod tls;

use std::net::SocketAddr;

use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;

use crate::support::http::{Call, Raw};
use crate::support::picket::{Host, Picket, Site};
use crate::support::wait::within;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Leg {
    ListenPort,
    Proxy,
    Connect,
    /// Through a sidecar and then the gate.
    Gate,
    PassThrough,
    Admitted,
    Forwarded,
}

use Leg::*;

const OUTBOUND: [Leg; 4] = [ListenPort, Proxy, Connect, Gate];
const LEGS: [Leg; 7] = [ListenPort, Proxy, Connect, Gate, PassThrough, Admitted, Forwarded];

/// Every way through picket to one server, which is both the resource and the application.
struct Legs {
    server: SocketAddr,
    sidecar: Picket,
    gate: Picket,
    owner: Picket,
    other: Picket,
    site: Site,
}

impl Legs {
    async fn to(server: SocketAddr) -> Self {
        Self::with(server, "").await
    }

    /// `extra` goes into the config of the two members that admit.
    async fn with(server: SocketAddr, extra: &str) -> Self {
        let site = Site::new();
        let gate = site.member("gate", "");
        let outbound = format!(
            "service: out\napp: {{ url: 'http://{server}' }}\nleases: {{ leader: {{ pin: process }} }}\nresources:\n  \
             plain: {{ url: 'http://{server}', listen: '$IP:27430', lease: leader, fence: resource }}\n  \
             gated: {{ url: '{}', listen: '$IP:27431', lease: leader, fence: gate }}\n",
            gate.url()
        );
        let inbound = format!(
            "service: in\napp: {{ url: 'http://{server}' }}\nleases: {{ work: {{}} }}\n{extra}\noperations:\n  \
             keyed: {{ input: {{ route: POST /keyed }}, owner: {{ lease: work, key: body.id }}, concurrency: per_key }}\n  \
             free: {{ input: {{ route: POST /free }}, concurrency: 1 }}\n  \
             any: {{ input: {{ route: '/{{*rest}}' }}, owner: {{ lease: work }}, concurrency: 100 }}\n"
        );
        gate.write_config(&outbound);
        let upstream = format!("http://{server}");
        let (sidecar, owner, gate) = tokio::join!(
            site.member("sidecar", &outbound).run(),
            site.member("owner", &inbound).run(),
            gate.gate("gated", &upstream, &[]),
        );
        owner.wait_for_fence("work", 0).await;
        let other = site.member("other", &inbound).run().await;
        sidecar.wait_for_fence("leader", 0).await;
        Self { server, sidecar, gate, owner, other, site }
    }

    /// Where a client connects.
    fn address(&self, leg: Leg) -> SocketAddr {
        match leg {
            ListenPort => self.sidecar.host.at(27430),
            Gate => self.sidecar.host.at(27431),
            Proxy | Connect => self.sidecar.outbound(),
            PassThrough => self.sidecar.inbound(),
            Admitted => self.owner.inbound(),
            Forwarded => self.other.inbound(),
        }
    }

    async fn open(&self, leg: Leg) -> Raw {
        let mut raw = Raw::connect(self.address(leg)).await;
        if leg == Connect {
            raw.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", self.server)).await;
            assert_eq!(raw.reply().await.status, 200);
        }
        raw
    }

    fn target(&self, leg: Leg, path: &str) -> String {
        if leg == Proxy { format!("http://{}{path}", self.server) } else { path.to_owned() }
    }

    /// A request for `/x`. `rest` is all that follows its `Host` line.
    fn request(&self, leg: Leg, method: &str, rest: &str) -> String {
        format!("{method} {} HTTP/1.1\r\nHost: {}\r\n{rest}", self.target(leg, "/x"), self.server)
    }

    async fn send(&self, leg: Leg, method: &str, rest: &str) -> Raw {
        // Shown if the test fails.
        eprintln!("{leg:?}: {method}");
        let mut raw = self.open(leg).await;
        raw.send(self.request(leg, method, rest)).await;
        raw
    }

    fn keyed(&self, leg: Leg, body: &str) -> Call {
        Call::post(&format!("http://{}/keyed", self.address(leg)), body)
    }

    /// While the result lives no renewal succeeds, so every lease is revoked.
    fn block_store(&self) -> rusqlite::Connection {
        let store = rusqlite::Connection::open(self.site.path().join("picket.db")).unwrap();
        store.busy_timeout(crate::support::wait::PATIENCE).unwrap();
        store.execute_batch("BEGIN IMMEDIATE").unwrap();
        store
    }
}

/// A server whose every byte the test chooses.
struct Puppet {
    address: SocketAddr,
    spoken: Mutex<mpsc::UnboundedReceiver<Raw>>,
    _serving: (JoinSet<()>, Host),
}

impl Puppet {
    async fn start() -> (Self, Legs) {
        let (host, mut serving) = (Host::new(), JoinSet::new());
        let (address, (found, spoken)) = (host.at(27420), mpsc::unbounded_channel());
        let listener = TcpListener::bind(address).await.unwrap();
        serving.spawn(async move {
            loop {
                let ((stream, _), found) = (listener.accept().await.unwrap(), found.clone());
                stream.set_nodelay(true).unwrap();
                // Health probes connect and say nothing.
                tokio::spawn(async move {
                    if let Ok(1) = stream.peek(&mut [0]).await {
                        let _ = found.send(Raw { stream });
                    }
                });
            }
        });
        let puppet = Self { address, spoken: spoken.into(), _serving: (serving, host) };
        let legs = Legs::to(puppet.address).await;
        (puppet, legs)
    }

    /// The next new connection.
    async fn accept(&self) -> Raw {
        within("a connection to the server", self.spoken.lock().await.recv()).await.unwrap()
    }

    /// The same, with the head of its first request.
    async fn request(&self) -> (Raw, String) {
        let mut raw = self.accept().await;
        let head = raw.read_until("\r\n\r\n").await;
        (raw, head)
    }
}

const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok";

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}
