//! Serving HTTP/1.1 and HTTP/2 on accepted connections.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use dashmap::DashMap;
use http::header::CONNECTION;
use http::{HeaderValue, Method, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::sync::oneshot::error::RecvError;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::batched::Batched;
use super::caller::{Caller, Phase};
use super::{
    Accepting, Body, CONNECTION_WINDOW, Client, Greeting, HEADER_TIMEOUT, MAX_HEADER_BYTES, Port,
    Refusal, Request, Response, STREAM_WINDOW, Stream, Workers, headers,
};
use crate::tls::Reloading;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAMS: u32 = 1024;
/// The header lines of an HTTP/1 request: the client's own, and all, with room for picket's.
const MAX_CLIENT_LINES: usize = 100;
const MAX_HEADER_LINES: usize = 128;
/// How long a graceful close waits for the first request on a new connection.
const FIRST_REQUEST: Duration = Duration::from_secs(2);
const IDLE_CHECK: Duration = Duration::from_secs(5);

pub trait Handler: Send + Sync + 'static {
    /// The request has lost its hop-by-hop headers. The future is dropped if the caller hangs up.
    fn handle(
        &self,
        request: Request,
        client: &Client,
    ) -> impl Future<Output = Result<Response, Refusal>> + Send;
}

/// What it means when a client ends its side of an HTTP/1 connection before the answer. On the
/// wire, hanging up looks the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HalfClose {
    StillListening,
    HungUp,
    /// Either, and a [`Caller`] finds out which.
    Probed,
}

/// Marks a request that came over TLS, where the client and picket chose HTTP/2 between them.
#[derive(Clone, Copy)]
pub(super) struct Negotiated;

/// The open connections of one or more ports.
pub struct Server {
    half_close: HalfClose,
    /// Sending closes a connection after its current answer. Dropping closes it at once.
    open: DashMap<u64, Option<oneshot::Sender<()>>>,
    closing: AtomicBool,
    emptied: Notify,
    /// Each accepted connection that has not spoken yet holds a weak reference.
    newcomers: Arc<()>,
}

struct Connection<H> {
    server: Arc<Server>,
    handler: Arc<H>,
    client: Client,
    tls: bool,
    phase: Arc<Phase>,
    /// The client may still be sending a body that nobody will read.
    refused_body: AtomicBool,
    /// A request has come since the last look.
    used: AtomicBool,
}

impl Server {
    pub fn new(half_close: HalfClose) -> Arc<Self> {
        Arc::new(Self {
            half_close,
            open: DashMap::new(),
            closing: AtomicBool::new(false),
            emptied: Notify::new(),
            newcomers: Arc::default(),
        })
    }

    pub fn listen<H: Handler>(
        self: &Arc<Self>,
        port: Port,
        workers: &Workers,
        tls: Option<Reloading<ServerConfig>>,
        handler: Arc<H>,
    ) -> Accepting {
        let server = self.clone();
        port.accept(workers, move |stream, client| {
            let (server, handler, tls) =
                (server.clone(), handler.clone(), tls.as_ref().map(Reloading::get));
            async move {
                let (is_tls, newcomer) = (tls.is_some(), Arc::downgrade(&server.newcomers));
                let accepted = match tls {
                    Some(tls) => Box::pin(handshake(tls, stream, client)).await,
                    None => Some((Stream::new(stream), client)),
                };
                if let Some((mut stream, client)) = accepted
                    && stream.greeting_in_time().await.is_some()
                {
                    drop(newcomer);
                    server.serve(stream, client, is_tls, handler).await;
                }
            }
        })
    }

    pub async fn serve<H: Handler>(
        self: Arc<Self>,
        mut stream: Stream,
        client: Client,
        tls: bool,
        handler: Arc<H>,
    ) {
        stream.counted = Some(client.counted.clone());
        let (close, mut closed) = oneshot::channel();
        let key = Client::new_id();
        self.open.insert(key, Some(close));
        let connection = Arc::new(Connection {
            server: self.clone(),
            handler,
            client,
            tls,
            phase: Arc::default(),
            refused_body: AtomicBool::new(false),
            used: AtomicBool::new(false),
        });
        let greeting = tokio::select! {
            biased;
            greeting = stream.greeting_in_time() => greeting,
            _ = &mut closed => None,
        };
        match greeting {
            Some(Greeting::Http2) => Box::pin(connection.serve_http2(stream, closed)).await,
            Some(_) => connection.serve_http1(stream, closed).await,
            None => {}
        }
        self.open.remove(&key);
        if self.closing.load(Relaxed) {
            self.emptied.notify_one();
        }
    }

    /// Closes every connection at once.
    pub fn cut_all(&self) {
        self.open.iter_mut().for_each(|mut close| *close = None);
    }

    /// From now on each HTTP/1 answer ends its connection, which moves busy clients off without
    /// the race of closing an idle one.
    pub fn stop_keep_alive(&self) {
        self.closing.store(true, Relaxed);
    }

    /// Closes each connection after its current answer, and waits for the last.
    pub async fn close(&self) {
        self.stop_keep_alive();
        // Clients retry on a reused connection that closes, but not on a new one.
        let since = Instant::now();
        while Arc::weak_count(&self.newcomers) > 0 && since.elapsed() < FIRST_REQUEST {
            sleep(FIRST_REQUEST / 100).await;
        }
        for close in self.open.iter_mut().filter_map(|mut close| close.take()) {
            // An error means that the connection has just ended by itself.
            let _ = close.send(());
        }
        while !self.open.is_empty() {
            self.emptied.notified().await;
        }
    }
}

async fn handshake(
    tls: Arc<ServerConfig>,
    stream: TcpStream,
    mut client: Client,
) -> Option<(Stream, Client)> {
    let stream = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls).accept(stream)).await.ok()?;
    let stream = stream
        .inspect_err(|error| tracing::debug!("TLS with {} failed: {error}", client.address))
        .ok()?;
    client.certificate =
        stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
    Some((Stream::new(stream), client))
}

impl<H: Handler> Connection<H> {
    async fn serve_http1(self: Arc<Self>, stream: Stream, closed: oneshot::Receiver<()>) {
        let this = self.clone();
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .max_header_size(MAX_HEADER_BYTES as usize)
            .max_headers(MAX_HEADER_LINES)
            .half_close(self.server.half_close != HalfClose::HungUp)
            .preserve_header_case(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .serve_connection(
                TokioIo::new(Caller::new(stream, self.phase.clone())),
                service_fn(move |request| this.clone().answer(request)),
            )
            .with_upgrades();
        let ended =
            until_closed(Pin::new(&mut connection), closed, |it| it.graceful_shutdown()).await;
        let unread = ended.is_some_and(|result| {
            result.is_err_and(|error| error.is_parse()) || self.refused_body.load(Relaxed)
        });
        if let Some(parts) = connection.into_parts().filter(|_| unread) {
            Box::pin(parts.io.into_inner().stream.linger()).await;
        }
    }

    async fn serve_http2(self: Arc<Self>, stream: Stream, closed: oneshot::Receiver<()>) {
        let this = self.clone();
        let closed = async move {
            tokio::select! {
                biased;
                gracefully = closed => gracefully,
                () = this.unused() => Ok(()),
            }
        };
        let stream = Batched::new(stream);
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(HEADER_TIMEOUT)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .auto_date_header(false)
            .serve_connection(
                TokioIo::new(stream.clone()),
                // Boxed, because each stream's task is moved several times.
                service_fn(move |request| Box::pin(self.clone().answer(request))),
            );
        stream.flushing(until_closed(pin!(connection), closed, |it| it.graceful_shutdown())).await;
    }

    /// Resolves once no request has begun for a while. A graceful close spares open streams.
    async fn unused(&self) {
        let mut idle = Duration::ZERO;
        while idle < HEADER_TIMEOUT {
            sleep(IDLE_CHECK).await;
            idle = if self.used.swap(false, Relaxed) { Duration::ZERO } else { idle + IDLE_CHECK };
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<Response, Infallible> {
        let mut request = request.map(Body::from);
        headers::remove_hop_by_hop(request.headers_mut());
        let is_http2 = request.version() == Version::HTTP_2;
        self.used.store(true, Relaxed);
        if is_http2 && self.tls {
            request.extensions_mut().insert(Negotiated);
        }
        let grpc = is_http2 && headers::is_grpc(request.headers());
        let has_body = !request.body().is_end_stream();
        let is_probed = !is_http2 && self.server.half_close == HalfClose::Probed;
        if is_probed {
            request.body_mut().unsent = Some(self.phase.asked());
        }
        let is_connect = request.method() == Method::CONNECT;
        let handled = match !is_http2 && has_too_many_lines(&request) {
            true => Ok(too_many_lines()),
            false => self.handler.handle(request, &self.client).await,
        };
        let mut response = handled.unwrap_or_else(|refusal| refusal.into_response(grpc));
        self.refused_body.store(has_body && !response.status().is_success(), Relaxed);
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_probed {
            self.phase.answering(is_upgrade || is_connect);
        }
        if self.server.closing.load(Relaxed) && !is_http2 && !is_upgrade {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

/// Lines that picket may add are not counted, so a request that passes one hop passes the next.
fn has_too_many_lines(request: &Request) -> bool {
    let lines = request.headers();
    lines.len() > MAX_CLIENT_LINES
        && lines.iter().filter(|(name, _)| !headers::may_be_added(name)).count() > MAX_CLIENT_LINES
}

/// As hyper answers past its own limits.
fn too_many_lines() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
    response
}

/// `None` if the connection was cut.
async fn until_closed<C: Future>(
    mut connection: Pin<&mut C>,
    closed: impl Future<Output = Result<(), RecvError>>,
    finish: fn(Pin<&mut C>),
) -> Option<C::Output> {
    tokio::select! {
        biased;
        gracefully = closed => gracefully.ok()?,
        ended = connection.as_mut() => return Some(ended),
    }
    // hyper takes a connection for idle until it has read what has arrived.
    if let Poll::Ready(ended) = poll_fn(|cx| Poll::Ready(connection.as_mut().poll(cx))).await {
        return Some(ended);
    }
    finish(connection.as_mut());
    Some(connection.await)
}
