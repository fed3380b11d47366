//! A request's way through the gate.

use std::sync::Arc;

use futures_util::TryFutureExt;
use http::{Method, Uri};
use prometheus::IntCounter;

use super::effects::{self, Effects};
use super::follow::Lookups;
use super::shard::{Shard, Ticket};
use super::stamp::{Stamp, Stamps};
use crate::config::Resource;
use crate::fence::shard_of;
use crate::http::headers::EFFECT;
use crate::http::{Client, Code, Handler, Refusal, Request, Response, Unguarded, Upstream};
use crate::metrics;
use crate::request::{Touched, is_write, resource_key};

pub struct Gate {
    pub resource: Resource,
    pub stamps: Stamps,
    pub shards: Arc<[Arc<Shard>]>,
    pub lookups: Lookups,
    pub upstream: Upstream,
    pub effects: Effects,
    pub passed: IntCounter,
}

pub struct Enforcing(pub Arc<Gate>);

/// Passes everything on at once, and only reports what [`Enforcing`] would refuse.
pub struct Observing(pub Arc<Gate>);

impl Gate {
    /// The stamp, which only a read may lack, and whether the request writes.
    fn stamp(&self, request: &mut Request) -> Result<Option<(Stamp, bool)>, Refusal> {
        if request.method() == Method::CONNECT {
            return Err(Code::Unfenceable.because(
                "A gate opens no tunnels. Nothing was sent. Send the requests themselves.",
            ));
        }
        let stamp = self.stamps.read(request.headers_mut())?;
        let is_write = is_write(&self.resource, request);
        if stamp.is_none() && is_write {
            return Err(Code::Unfenced.because(
                "This write carries no fence, so it was not sent. Send it through a picket sidecar \
                 (a client that ignores HTTP_PROXY can use the resource's `listen` port), \
                 or list its route under the resource's `reads` if it changes nothing.",
            ));
        }
        Ok(stamp.map(|stamp| (stamp, is_write)))
    }

    async fn touched(&self, request: &mut Request, is_write: bool) -> Result<Touched, Refusal> {
        resource_key(&self.resource, self.shards.len() as u32, request, is_write).await
    }

    /// Whether the stamp counts for what the request touches.
    fn covers(&self, stamp: &Stamp, touched: &Touched, is_write: bool) -> Result<(), Refusal> {
        let shard = touched.key.as_ref().map(|key| shard_of(key, self.shards.len() as u32));
        if let Some(shard) = shard.filter(|shard| *shard != stamp.shard) {
            return Err(Code::WrongShard.because(format!(
                "The request's key lies in shard {shard}, and its fence is for shard {}. It was not sent. \
                 Touch each key from the invocation that owns it.",
                stamp.shard
            )));
        }
        // A sidecar stamps some reads that belong to no invocation, and so to no tenant.
        let foreign =
            |named: &Vec<u8>| stamp.tenant.as_ref().map_or(is_write, |it| it != &named[..]);
        if touched.tenant.as_ref().is_some_and(foreign) {
            return Err(Code::Forbidden.because(
                "The tenant in the path is not the one in Picket-Tenant. The request was not sent. \
                 Touch only the caller's own tenant.",
            ));
        }
        Ok(())
    }

    pub fn shard(&self, stamp: &Stamp) -> &Arc<Shard> {
        &self.shards[stamp.shard as usize]
    }

    pub async fn admit(&self, stamp: &Stamp, is_write: bool) -> Result<Ticket, Refusal> {
        self.shard(stamp).admit(stamp.fence, is_write, &self.lookups).await
    }
}

impl Handler for Enforcing {
    fn handle(
        &self,
        request: Request,
        client: &Client,
    ) -> impl Future<Output = Result<Response, Refusal>> {
        self.enforce(request).inspect_err(|Refusal { code, detail }| {
            if is_logged(code.counter().get() + 1) {
                tracing::warn!(code = code.as_str(), from = %client.address, "refused a request: {detail}");
            }
        })
    }
}

impl Enforcing {
    async fn enforce(&self, mut request: Request) -> Result<Response, Refusal> {
        let Self(gate) = self;
        let Some((stamp, is_write)) = gate.stamp(&mut request)? else {
            return gate.upstream.forward(request, Unguarded).await;
        };
        gate.covers(&stamp, &gate.touched(&mut request, is_write).await?, is_write)?;
        if is_write && request.headers().contains_key(EFFECT) {
            return Box::pin(effects::run_once(gate, stamp, request)).await;
        }
        let ticket = gate.admit(&stamp, is_write).await?;
        gate.passed.inc();
        gate.upstream.forward(request, ticket).await
    }
}

impl Handler for Observing {
    async fn handle(&self, mut request: Request, client: &Client) -> Result<Response, Refusal> {
        let Self(gate) = self;
        let (method, uri, from) = (request.method().clone(), request.uri().clone(), client.address);
        let report = move |refusal| report(&refusal, &method, &uri, from);
        match gate.stamp(&mut request) {
            Ok(None) => {}
            Ok(Some((stamp, is_write))) => {
                let touched = gate.touched(&mut request, is_write).await;
                match touched.and_then(|touched| gate.covers(&stamp, &touched, is_write)) {
                    // The body broke off, so there is no request to pass on.
                    Err(refusal) if refusal.code == Code::BadRequest => return Err(refusal),
                    Err(refusal) => report(refusal),
                    Ok(()) => {
                        let gate = gate.clone();
                        tokio::spawn(async move {
                            gate.admit(&stamp, false)
                                .await
                                .map_or_else(report, |_| gate.passed.inc());
                        });
                    }
                }
            }
            Err(refusal) => report(refusal),
        }
        gate.upstream.forward(request, Unguarded).await
    }
}

/// The first hundred refusals of each code are, and then every thousandth.
fn is_logged(count: u64) -> bool {
    count <= 100 || count.is_multiple_of(1000)
}

fn report(refusal: &Refusal, method: &Method, uri: &Uri, from: std::net::SocketAddr) {
    let code = refusal.code.as_str();
    let counter = metrics::GATE_OBSERVED.with_label_values(&[code]);
    counter.inc();
    if is_logged(counter.get()) {
        tracing::warn!(code, %method, path = uri.path(), %from, "would refuse a request");
    }
}
