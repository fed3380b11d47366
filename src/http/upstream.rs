//! A server that requests are sent to, and each thread's idle connections to it.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::uri::Scheme;
use http::{HeaderValue, Version};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use thread_local::ThreadLocal;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::link::{Link, Wire};
use super::port::KEEPALIVE;
use super::server::Negotiated;
use super::{Code, Pass, Refusal, Request, Response, Stream, headers, http1, http2, send};
use crate::config::{Origin, Tls};
use crate::tls::{self, Reloading};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// An idle connection is closed at the second sweep that finds it. Servers close theirs after as
/// little as 2 s, and a write that meets such a close has an unknown outcome.
const SWEEP: Duration = Duration::from_millis(900);

pub struct Upstream {
    pub origin: Origin,
    tls: Option<Box<Secure>>,
    pools: ThreadLocal<Arc<Mutex<Pool>>>,
}

struct Secure {
    name: ServerName<'static>,
    http1: Reloading<ClientConfig>,
    either: Reloading<ClientConfig>,
}

#[derive(Default)]
pub(super) struct Pool {
    /// The most recently used is last.
    #[expect(clippy::vec_box, reason = "a connection is large, and moves with every request")]
    http1: Vec<Box<http1::Connection>>,
    /// How many of `http1` have lain idle since the last sweep.
    stale: usize,
    http2: Vec<http2::Connection>,
    sweeping: bool,
    /// The server chose HTTP/1 when it was offered both.
    lacks_http2: bool,
}

impl Upstream {
    /// `tls` matters only for an `https` origin.
    pub fn new(origin: Origin, tls: Option<&Tls>) -> anyhow::Result<Self> {
        let mut upstream = Self::plain(origin);
        if upstream.origin.https {
            let tls = tls.cloned().unwrap_or_default();
            upstream.tls = Some(Box::new(Secure {
                name: tls::server_name(&tls, &upstream.origin.host)?,
                http1: tls::client(&tls, &["http/1.1"])?,
                either: tls::client(&tls, &["h2", "http/1.1"])?,
            }));
        }
        Ok(upstream)
    }

    fn plain(origin: Origin) -> Self {
        Self { origin, tls: None, pools: ThreadLocal::new() }
    }

    /// Sends the request once, and never again.
    pub async fn forward(&self, request: Request, pass: impl Pass) -> Result<Response, Refusal> {
        let link = self.link(self.prefers_http2(&request)).await?;
        send(link, request, pass).await
    }

    /// The server is spoken to as the client spoke. Where TLS let the client choose HTTP/2, that
    /// says nothing of a plain server, which gets HTTP/1 for all but gRPC.
    pub fn prefers_http2(&self, request: &Request) -> bool {
        request.version() == Version::HTTP_2
            && (self.tls.is_some()
                || request.extensions().get::<Negotiated>().is_none()
                || headers::is_grpc(request.headers()))
    }

    /// A connection for one request: an idle one that is still open, or else a new one.
    pub async fn link(&self, http2: bool) -> Result<Link, Refusal> {
        let pool = self.pools.get_or_default();
        let idle = pool.lock().take(http2);
        let wire = match idle {
            Some(wire) => wire,
            None => {
                Box::pin(self.open(pool, http2)).await.map_err(|error| self.unreachable(&error))?
            }
        };
        Ok(Link { wire, pool: pool.clone() })
    }

    async fn open(&self, pool: &Arc<Mutex<Pool>>, http2: bool) -> io::Result<Wire> {
        let host = HeaderValue::try_from(self.origin.to_string()).map_err(io::Error::other)?;
        let (stream, speaks_http2) = self.connect(http2).await?;
        if !speaks_http2 {
            pool.lock().lacks_http2 |= http2;
            return Ok(Wire::One(http1::Connection::open(stream, host).await?));
        }
        let scheme = if self.origin.https { Scheme::HTTPS } else { Scheme::HTTP };
        let connection = http2::Connection::open(stream, scheme, host).await?;
        let wire = Wire::Two(connection.stream());
        Pool::keep(pool, |pool| pool.http2.push(connection));
        Ok(wire)
    }

    /// A raw connection, and whether HTTP/2 is to be spoken on it.
    async fn connect(&self, http2: bool) -> io::Result<(Stream, bool)> {
        let connect = async {
            let stream = TcpStream::connect((self.origin.host.as_str(), self.origin.port)).await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
            let Some(tls) = &self.tls else { return Ok((Stream::new(stream), http2)) };
            let config = if http2 { tls.either.get() } else { tls.http1.get() };
            let stream = TlsConnector::from(config).connect(tls.name.clone(), stream).await?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok((Stream::new(stream), http2))
        };
        timeout(CONNECT_TIMEOUT, connect).await?
    }

    /// A connection for bytes that picket does not read.
    pub async fn stream(&self) -> Result<Stream, Refusal> {
        Ok(self.connect(false).await.map_err(|error| self.unreachable(&error))?.0)
    }

    /// The same with no TLS, to a server that is not known in advance.
    pub async fn raw(origin: Origin) -> Result<Stream, Refusal> {
        Self::plain(origin).stream().await
    }

    fn unreachable(&self, error: &io::Error) -> Refusal {
        let origin = &self.origin;
        Code::Unreachable.because(format!(
            "Cannot connect to {origin}: {error}. Nothing was sent, so it is safe to retry."
        ))
    }
}

impl Pool {
    fn take(&mut self, http2: bool) -> Option<Wire> {
        if http2 && !self.lacks_http2 {
            // Closed ones are left to the sweep, so that a request need not look at them all.
            let usable =
                |it: &mut http2::Connection| (it.is_open() && it.has_room()).then(|| it.stream());
            return self.http2.iter_mut().find_map(usable).map(Wire::Two);
        }
        loop {
            let mut connection = self.http1.pop()?;
            self.stale = self.stale.min(self.http1.len());
            if connection.is_ready() {
                return Some(Wire::One(connection));
            }
        }
    }

    pub(super) fn give_back(pool: &Arc<Mutex<Self>>, connection: Box<http1::Connection>) {
        Self::keep(pool, |pool| pool.http1.push(connection));
    }

    fn keep(shared: &Arc<Mutex<Self>>, add: impl FnOnce(&mut Self)) {
        let mut pool = shared.lock();
        add(&mut pool);
        if !std::mem::replace(&mut pool.sweeping, true) {
            tokio::spawn(Self::sweep(Arc::downgrade(shared)));
        }
    }

    async fn sweep(pool: Weak<Mutex<Self>>) {
        loop {
            sleep(SWEEP).await;
            let Some(pool) = pool.upgrade() else { return };
            let pool = &mut *pool.lock();
            pool.http1.drain(..pool.stale);
            pool.stale = pool.http1.len();
            pool.http2.retain_mut(http2::Connection::survives_sweep);
            pool.sweeping = !pool.http1.is_empty() || !pool.http2.is_empty();
            if !pool.sweeping {
                return;
            }
        }
    }
}
