//! The ways in: `HTTP_PROXY`, `CONNECT`, interception, and a resource's own port.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Method;
use http::uri::Scheme;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::Outbound;
use super::targets::Target;
use crate::config::Origin;
use crate::http::{
    Accepting, Client, Code, Greeting, Handler, Port, Refusal, Request, Response, Stream,
    Unguarded, Upstream, Workers, tunnel,
};
use crate::request;
use crate::sidecar::work::{ProcessPass, Use};

struct Entrance {
    outbound: Arc<Outbound>,
    /// Where the connection was headed. `None` for a client that knows that it talks to a proxy.
    destination: Option<Origin>,
}

impl Outbound {
    pub fn listen(self: &Arc<Self>, port: Port, workers: &Workers) -> Accepting {
        let proxy = Arc::new(Entrance { outbound: self.clone(), destination: None });
        port.accept(workers, move |stream, client| {
            let proxy = proxy.clone();
            async move {
                let this = proxy.outbound.clone();
                match redirected_from(&stream) {
                    Some(address) => this.carry(Stream::new(stream), client, address.into()).await,
                    None => {
                        this.server.clone().serve(Stream::new(stream), client, false, proxy).await
                    }
                }
            }
        })
    }

    /// `address` is a resource's `listen`.
    pub fn listen_for(
        self: &Arc<Self>,
        address: SocketAddr,
        port: Port,
        workers: &Workers,
    ) -> Accepting {
        let this = self.clone();
        port.accept(workers, move |stream, client| {
            this.clone().carry(Stream::new(stream), client, address.into())
        })
    }

    /// Serves a connection that its client takes for a direct one to `destination`.
    fn carry(
        self: Arc<Self>,
        mut stream: Stream,
        client: Client,
        destination: Origin,
    ) -> BoxFuture<'static, ()> {
        async move {
            match self.targets.at(&destination).await {
                Some(target) if target.is_tcp() => {
                    match self.open_tcp(target, &client).await {
                        Ok((server, pass)) => tunnel::relay(stream, server, pass).await,
                        Err(refusal) => refusal.count(),
                    }
                    return;
                }
                Some(target) => match stream.greeting_in_time().await {
                    Some(Greeting::Tls) => return refuse_tls(stream, target).await,
                    Some(_) => {}
                    None => return,
                },
                None => {
                    // It may still be HTTP that names a resource, or a protocol whose server speaks first.
                    let Ok(mut server) = Upstream::raw(destination.clone()).await else { return };
                    let is_http = tokio::select! {
                        greeting = stream.greeting() => matches!(greeting, Ok(Greeting::Http1 | Greeting::Http2)),
                        () = server.speaks_first() => false,
                    };
                    if !is_http {
                        return tunnel::relay(stream, server, Unguarded).await;
                    }
                }
            }
            let entrance = Entrance { outbound: self.clone(), destination: Some(destination) };
            self.server.clone().serve(stream, client, false, Arc::new(entrance)).await;
        }
        .boxed()
    }

    async fn open_tcp(
        &self,
        target: &Target,
        client: &Client,
    ) -> Result<(Stream, ProcessPass), Refusal> {
        let process = self
            .member
            .process(target.resource.lease)
            .expect("the config gives tcp:// a process lease");
        let pass = process.pass(client, Use::Tunnel).await?;
        Ok((target.upstream.stream().await?, pass))
    }

    /// A tunnel to a resource is served like any other connection to it, so it is never unfenced.
    async fn connect(
        self: &Arc<Self>,
        destination: Origin,
        mut request: Request,
        client: &Client,
    ) -> Result<Response, Refusal> {
        let upgrade = hyper::upgrade::on(&mut request);
        match self.targets.at(&destination).await {
            Some(target) if target.is_tcp() => {
                let (server, pass) = self.open_tcp(target, client).await?;
                tokio::spawn(tunnel::after_upgrade(upgrade, server, pass));
            }
            Some(_) => {
                let (this, client) = (self.clone(), client.clone());
                tokio::spawn(async move {
                    if let Some(stream) = tunnel::upgraded(upgrade).await {
                        this.carry(stream, client, destination).await;
                    }
                });
            }
            None => {
                self.targets.rule_out(&destination).await?;
                let server = Upstream::raw(destination).await?;
                tokio::spawn(tunnel::after_upgrade(upgrade, server, Unguarded));
            }
        }
        Ok(Response::default())
    }
}

impl Handler for Entrance {
    async fn handle(&self, request: Request, client: &Client) -> Result<Response, Refusal> {
        let is_connect = request.method() == Method::CONNECT;
        if let Some(destination) = &self.destination {
            if is_connect {
                return Err(Code::Unfenceable.because(
                    "A tunnel cannot carry a fence. Nothing was sent. Send plain requests.",
                ));
            }
            return self.outbound.send(destination, request, client).await;
        }
        let uri = request.uri();
        let named = uri
            .authority()
            .map(|authority| Origin::new(uri.scheme() == Some(&Scheme::HTTPS), authority));
        let destination = match named {
            Some(origin) if is_connect => {
                return Box::pin(self.outbound.connect(origin, request, client)).await;
            }
            Some(origin) if request.version() < http::Version::HTTP_2 => origin,
            _ => Box::pin(self.resource_in_host(&request)).await?,
        };
        self.outbound.send(&destination, request, client).await
    }
}

impl Entrance {
    /// A request that is not in proxy form may name this very port, so only a resource will do.
    async fn resource_in_host(&self, request: &Request) -> Result<Origin, Refusal> {
        match request::host(request) {
            Some(host) if self.outbound.targets.at(&host).await.is_some() => Ok(host),
            _ => Err(Code::BadRequest.because(
                "This is picket's outbound port, and the request does not say where it is going. Set HTTP_PROXY to this \
                 address, or give the resource a `listen` port and send to that.",
            )),
        }
    }
}

/// Where an intercepted connection was really headed.
fn redirected_from(stream: &TcpStream) -> Option<SocketAddr> {
    let (socket, local) = (SockRef::from(stream), stream.local_addr().ok()?);
    let original =
        if local.is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() };
    original
        .ok()?
        .as_socket()
        .filter(|original| (original.ip(), original.port()) != (local.ip(), local.port()))
}

async fn refuse_tls(mut stream: Stream, target: &Target) {
    let refusal = Code::Unfenceable.because(format!(
        "The application opened TLS to the resource `{0}`, and picket cannot stamp what it cannot read. \
         Use http:// in the application and https:// in resources.{0}.url: picket then makes the TLS connection.",
        target.resource.name
    ));
    // A TLS client shows no text, so the log must.
    tracing::warn!("{refusal}");
    refusal.count();
    if stream.write_all(&refusal.to_wire()).await.is_ok() {
        stream.linger().await;
    }
}
