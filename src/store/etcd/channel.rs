//! gRPC calls to one etcd endpoint, and the choice of that endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use percent_encoding::percent_decode;
use prost::Message;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::messages::{Authenticate, AuthenticateResponse, Range, RangeResponse};
use crate::config::{Login, Origin, StoreConfig, Tls};
use crate::store::link::{self, LoginRefused};
use crate::tls::{self, Reloading};

/// How long one endpoint has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(150);
/// etcd drops a client that pings more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub struct Cluster {
    endpoints: Vec<Origin>,
    first: AtomicUsize,
    tls: Option<(Tls, Reloading<ClientConfig>)>,
    login: Login,
    prefix: String,
}

impl Cluster {
    pub fn new(endpoints: &[Origin], config: &StoreConfig, prefix: &str) -> anyhow::Result<Self> {
        ensure!(!endpoints.is_empty(), "store.url names no etcd endpoint");
        let tls = config.tls.clone().or_else(|| endpoints[0].https.then(Tls::default));
        Ok(Self {
            endpoints: endpoints.to_vec(),
            first: AtomicUsize::new(fastrand::usize(..endpoints.len())),
            tls: tls.map(|tls| tls::client(&tls, &["h2"]).map(|made| (tls, made))).transpose()?,
            login: config.login.clone(),
            prefix: prefix.to_owned(),
        })
    }

    /// The first endpoint to answer a linearizable read, which one that is cut off cannot do.
    pub async fn connect(self: Arc<Self>, closed: CancellationToken) -> anyhow::Result<Channel> {
        let count = self.endpoints.len();
        let first = self.first.load(Ordering::Relaxed);
        let cluster = &*self;
        let attempt = |turn: usize| async move {
            tokio::time::sleep(HEAD_START * turn as u32).await;
            let (index, ended) = ((first + turn) % count, CancellationToken::new());
            (index, cluster.join(&cluster.endpoints[index], ended.clone()).await, ended)
        };
        let mut attempts: FuturesUnordered<_> = (0..count).map(attempt).collect();
        let mut failures = Vec::new();
        while let Some((index, result, ended)) = attempts.next().await {
            match result {
                Ok(channel) => {
                    self.first.store(index + 1, Ordering::Relaxed);
                    // Only the winner's end concerns the link.
                    tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
                        ended.cancelled().await;
                        closed.cancel();
                    }));
                    return Ok(channel);
                }
                Err(error) => failures.push(format!("{}: {error:#}", self.endpoints[index])),
            }
        }
        failures.sort();
        bail!(failures.join("; "))
    }

    async fn join(&self, endpoint: &Origin, closed: CancellationToken) -> anyhow::Result<Channel> {
        let (sender, io) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .initial_stream_window_size(256 << 10)
            .handshake(TokioIo::new(self.dial(endpoint).await?))
            .await?;
        let mut channel = Channel {
            sender,
            base: format!("{}://{endpoint}", if self.tls.is_some() { "https" } else { "http" }),
            token: None,
            prefix: self.prefix.clone(),
            _io: link::drive(io, closed),
        };
        if let Some(name) = self.login.user.clone() {
            let password = link::password(&self.login).await?.unwrap_or_default();
            match channel.call("Auth/Authenticate", &Authenticate { name, password }).await {
                Ok(AuthenticateResponse { token }) => channel.token = Some(token),
                // Members get their password before the operator turns authentication on.
                Err(error) if error.to_string().contains("authentication is not enabled") => {}
                Err(error) => return Err(error),
            }
        }
        channel.call::<RangeResponse>("KV/Range", &Range::key(&self.prefix)).await?;
        Ok(channel)
    }

    async fn dial(&self, endpoint: &Origin) -> anyhow::Result<impl AsyncRead + AsyncWrite + use<>> {
        let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
        stream.set_nodelay(true)?;
        let Some((settings, config)) = &self.tls else { return Ok(Either::Left(stream)) };
        let name = tls::server_name(settings, &endpoint.host)?;
        let stream = TlsConnector::from(config.get()).connect(name, stream).await;
        Ok(Either::Right(stream.context("TLS failed; check store.tls")?))
    }
}

pub struct Channel {
    sender: SendRequest<Full<Bytes>>,
    base: String,
    token: Option<String>,
    prefix: String,
    _io: DropGuard,
}

impl Channel {
    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        message: &impl Message,
    ) -> anyhow::Result<A> {
        let mut answers = self.stream(method, message).await?;
        let answer = answers.next().await?.context("the answer is empty")?;
        ensure!(answers.next::<A>().await?.is_none(), "there is more than one answer");
        Ok(answer)
    }

    pub async fn stream(
        &self,
        method: &str,
        message: &impl Message,
    ) -> anyhow::Result<Answers<'_>> {
        let mut frame = BytesMut::new();
        frame.put_u8(0);
        frame.put_u32(message.encoded_len().try_into()?);
        message.encode(&mut frame)?;
        let mut request = Request::post(format!("{}/etcdserverpb.{method}", self.base))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            // A node without a leader then refuses at once, and ends its watches.
            .header("hasleader", "true");
        if let Some(token) = &self.token {
            request = request.header("token", token);
        }
        let response = self.sender.clone().send_request(request.body(frame.freeze().into())?).await;
        let (head, body) = response
            .context("the connection broke (if etcd demands TLS or a certificate, see store.tls)")?
            .into_parts();
        ensure!(head.status.is_success(), "HTTP status {} is no answer of etcd's", head.status);
        self.check_status(&head.headers)?;
        Ok(Answers { channel: self, body, buffer: BytesMut::new() })
    }

    fn check_status(&self, headers: &HeaderMap) -> anyhow::Result<()> {
        let Some(status) = headers.get("grpc-status").filter(|status| *status != "0") else {
            return Ok(());
        };
        let message = headers.get("grpc-message").map_or(&[][..], |message| message.as_bytes());
        let message = percent_decode(message).decode_utf8_lossy();
        // etcd's own client tells these apart by their text too: their codes vary by release.
        let says = |text| message.contains(text);
        Err(if says("invalid auth token") || says("revision of auth store is old") {
            LoginRefused(message.to_string()).into()
        } else if says("user name is empty") {
            LoginRefused("it demands a login: set store.user and store.password_file".into()).into()
        } else if says("authentication failed") {
            anyhow!("{message}: check store.user and the password")
        } else if says("permission denied") {
            let prefix = &self.prefix;
            LoginRefused(format!("{message}: the role needs readwrite on the prefix {prefix}"))
                .into()
        } else {
            anyhow!("{message} (gRPC status {status:?})")
        })
    }
}

pub struct Answers<'a> {
    channel: &'a Channel,
    body: Incoming,
    buffer: BytesMut,
}

impl Answers<'_> {
    pub async fn next<A: Message + Default>(&mut self) -> anyhow::Result<Option<A>> {
        loop {
            if let Some(mut length) = self.buffer.get(1..5) {
                let length = length.get_u32() as usize;
                ensure!(length <= MAX_MESSAGE_BYTES, "an answer of {length} bytes is too large");
                if self.buffer.len() >= 5 + length {
                    return Ok(Some(A::decode(&self.buffer.split_to(5 + length)[5..])?));
                }
            }
            let Some(frame) = self.body.frame().await.transpose()? else { return Ok(None) };
            if let Some(data) = frame.data_ref() {
                self.buffer.extend_from_slice(data);
            } else if let Some(trailers) = frame.trailers_ref() {
                self.channel.check_status(trailers)?;
            }
        }
    }
}
