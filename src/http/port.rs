//! Listening, and handing each connection to a worker.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::anyhow;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::CertificateDer;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::{Code, Workers};

const MAX_CONNECTIONS: u64 = 65_536;
/// Kept back for the store, so that a flood of connections costs no lease.
const SPARE_FILES: u64 = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
pub(super) const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

static NEXT_CLIENT: AtomicU64 = AtomicU64::new(0);

/// A connection's place under the limit, which is given up with the last clone.
pub(super) type Counted = Arc<Weak<()>>;

/// The other end of an accepted connection.
#[derive(Clone, Debug)]
pub struct Client {
    /// Later connections have higher ids.
    pub id: u64,
    pub address: SocketAddr,
    /// Verified against `listen.tls.ca_file`.
    pub certificate: Option<CertificateDer<'static>>,
    pub(super) counted: Counted,
}

impl Client {
    /// An id above those of all connections so far, and below those of all to come.
    pub fn new_id() -> u64 {
        NEXT_CLIENT.fetch_add(1, Relaxed)
    }

    #[cfg(test)]
    pub fn simulated() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        Self { id: Self::new_id(), address, certificate: None, counted: Counted::default() }
    }
}

pub struct Port {
    pub address: SocketAddr,
    sockets: Vec<Socket>,
}

/// The port is closed when this is dropped.
pub struct Accepting(#[expect(dead_code, reason = "held for its drop")] JoinSet<()>);

impl Port {
    /// `setting` names where the address came from. The two usual IPv4 addresses bring their IPv6
    /// twins, where the host has them, so that neither family is left out.
    pub fn bind(address: SocketAddr, setting: &str) -> anyhow::Result<Self> {
        let explain = |address, error: io::Error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!(
                "cannot listen on {address}: the port is in use, perhaps by another picket. Stop that, or choose another port with {setting}"
            ),
            _ => anyhow!(
                "cannot listen on {address}: {error}. Choose another address with {setting}"
            ),
        };
        let socket = listen(address, false).map_err(|error| explain(address, error))?;
        let any_port = address.port() == 0;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        let mut sockets = vec![socket];
        let twin = match address.ip() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) => Some(Ipv6Addr::LOCALHOST),
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Some(Ipv6Addr::UNSPECIFIED),
            _ => None,
        };
        if let Some(twin) =
            twin.filter(|_| !any_port).map(|ip| SocketAddr::from((ip, address.port())))
        {
            match listen(twin, true) {
                Ok(socket) => sockets.push(socket),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    return Err(explain(twin, error));
                }
                Err(error) => tracing::debug!("not listening on {twin}: {error}"),
            }
        }
        Ok(Self { address, sockets })
    }

    pub fn accept<F>(
        self,
        workers: &Workers,
        serve: impl Fn(TcpStream, Client) -> F + Send + Sync + 'static,
    ) -> Accepting
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let serve = Arc::new(serve);
        let mut tasks = JoinSet::new();
        for socket in self.sockets {
            tasks.spawn_on(accept_forever(socket, workers.clone(), serve.clone()), workers.pick(0));
        }
        Accepting(tasks)
    }
}

fn listen(address: SocketAddr, is_twin: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if is_twin {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit these, which saves system calls on each.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    Ok(socket)
}

async fn accept_forever<F, S>(socket: Socket, workers: Workers, serve: Arc<S>)
where
    S: Fn(TcpStream, Client) -> F + Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::from_std(socket.into()).expect("a new socket can be polled");
    let limit = connection_limit();
    for turn in 0.. {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let Some(counted) = workers.count_connection(limit) else {
            shed(&stream, limit);
            continue;
        };
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let client =
            Client { id: Client::new_id(), address, certificate: None, counted: Arc::new(counted) };
        let worker = workers.pick(turn);
        let Ok(stream) = move_to(worker, stream) else { continue };
        let serve = serve.clone();
        worker.spawn(async move {
            let _counted = client.counted.clone();
            serve(stream, client).await;
        });
    }
}

fn move_to(worker: &Handle, stream: TcpStream) -> io::Result<TcpStream> {
    if worker.id() == Handle::current().id() {
        return Ok(stream);
    }
    let _entered = worker.enter();
    TcpStream::from_std(stream.into_std()?)
}

/// Each connection may need a second file for its upstream.
fn connection_limit() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files.saturating_sub(SPARE_FILES) / 2).clamp(1, MAX_CONNECTIONS) as usize
}

fn shed(stream: &TcpStream, limit: usize) {
    let refusal = Code::Overloaded.because(format!(
        "Picket is at its limit of {limit} connections. Nothing ran. Retry, or raise its limit on open files."
    ));
    refusal.count();
    // The client may be gone already, and then nothing is owed to it.
    let _ = SockRef::from(stream).send(&refusal.to_wire());
}

/// Soft limits are often 1,024, for the sake of programs that call `select`.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
