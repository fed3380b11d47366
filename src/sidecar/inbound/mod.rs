//! Callers' requests: an operation runs on its key's owner, and anything else passes through.

pub(crate) mod forwarding;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::HeaderValue;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{sleep, timeout};

use self::forwarding::{Forwarded, Peers};
use super::Member;
use super::work::{Admitted, Ask, Limit, MAX_WAIT, Running};
use crate::clock::Moment;
use crate::config::{Operation, Owner, Segment};
use crate::http::{
    self as web, Client, Code, Handler, Link, Pass, Refusal, Request, Response, Unguarded,
    Upstream, headers,
};
use crate::request::{self, Parameters};

/// How many requests may wait for an operation that has a `concurrency` and no lease.
const MAX_WAITING: usize = 1024;
/// Time for the other members to learn that the shards have moved.
const NEWS_TRAVELS: Duration = Duration::from_millis(250);

pub struct Inbound {
    member: Arc<Member>,
    app: Arc<Upstream>,
    /// The most specific route comes first.
    routes: Vec<Guarded>,
    peers: Peers,
    forwarded_lately: AtomicBool,
}

struct Guarded {
    operation: Operation,
    limit: Limit,
    line: tokio::sync::Semaphore,
}

impl Inbound {
    pub fn new(member: Arc<Member>, app: Arc<Upstream>) -> Self {
        let guarded = |operation: &Operation| Guarded {
            operation: operation.clone(),
            limit: Limit::new(operation.concurrency),
            line: tokio::sync::Semaphore::new(MAX_WAITING),
        };
        let mut routes: Vec<_> = member.config.operations.iter().map(guarded).collect();
        routes.sort_by_cached_key(|guarded| {
            let route = &guarded.operation.route;
            let breadth = |segment: &Segment| match segment {
                Segment::Literal(_) => 0,
                Segment::Parameter(_) => 1,
                Segment::Rest(_) => 2,
            };
            (
                route.segments.iter().map(breadth).collect::<Vec<u8>>(),
                route.method.as_ref().map(|it| it == http::Method::GET).map_or(2, u8::from),
            )
        });
        let peers = Peers::new(&member.config);
        Self { member, app, routes, peers, forwarded_lately: AtomicBool::new(false) }
    }

    /// Resolves once no member has forwarded here for a while, however slowly the store's news goes.
    pub async fn forwards_stopped(&self) {
        self.forwarded_lately.store(true, Relaxed);
        while self.forwarded_lately.swap(false, Relaxed) {
            sleep(NEWS_TRAVELS).await;
        }
    }

    async fn run_on_owner(
        &self,
        (guarded, parameters): (&Guarded, Parameters),
        owner: &Owner,
        mut request: Request,
        tenant: Option<HeaderValue>,
        forwarded: Option<Forwarded>,
    ) -> Result<Response, Refusal> {
        let key = match &owner.key {
            Some(key) => {
                request::key_of(key, &mut request, Some((&guarded.operation.route, &parameters)))
                    .await?
            }
            None => Vec::new(),
        };
        let admission =
            self.member.admission(owner.lease).expect("the config gives operations context leases");
        let ask = Ask {
            key: &key,
            limit: &guarded.limit,
            tenant: tenant.as_ref(),
            known_fence: forwarded.as_ref().map(|it| it.fence),
        };
        let _in_order = match guarded.operation.is_ordered && forwarded.is_none() {
            true => Some(Box::pin(admission.entry_turn(&key)).await?),
            false => None,
        };
        let mut unreachable_since = None;
        loop {
            let (cause, fence) = match admission.admit(&ask).await? {
                Admitted::Here { running, stuck } => {
                    match self.app.link(self.app.prefers_http2(&request)).await {
                        Ok(link) => return self.run_here(link, request, running, stuck).await,
                        Err(refusal) => {
                            self.member.health.doubt.notify_one();
                            (refusal.cause(), running.invocation().tenure.fence)
                        }
                    }
                }
                Admitted::Elsewhere { peer, fence } => {
                    match self.peers.reach(&peer, &request, admission.placement(&key), fence).await
                    {
                        Ok(link) => {
                            admission.meters.forwarded.inc();
                            let hops = forwarded.map_or(1, |it| it.hops + 1);
                            let hop = Forwarded { fence, hops, tenant: tenant.clone() };
                            let ownership = self.member.ownership.clone();
                            return Box::pin(hop.send(link, request, peer, ownership)).await;
                        }
                        Err(cause) => (cause, fence),
                    }
                }
            };
            // The owner or its application may have died, and a successor is at most a `ttl` away.
            let now = Moment::now();
            if now - *unreachable_since.get_or_insert(now) > admission.owner_wait {
                return Err(
                    admission.no_owner(&format!("Its owner could not be reached ({cause})"))
                );
            }
            Box::pin(admission.wait_in_line(forwarding::pause(admission.placement(&key), fence)))
                .await?;
        }
    }

    async fn run_here(
        &self,
        link: Link,
        mut request: Request,
        running: Running,
        stuck: oneshot::Receiver<()>,
    ) -> Result<Response, Refusal> {
        let (invocation, stamped) = (running.invocation(), request.headers_mut());
        headers::set_context(stamped, invocation.context());
        stamped.insert(headers::FENCE, invocation.tenure.fence_header.clone());
        stamped.insert(headers::SHARD, invocation.tenure.shard_header.clone());
        if let Some(tenant) = &invocation.tenant {
            stamped.insert(headers::TENANT, tenant.clone());
        }
        let mut response = tokio::select! {
            biased;
            response = web::send(link, request, running) => response.inspect_err(|_| self.member.health.doubt.notify_one())?,
            Ok(()) = stuck => {
                return Err(Code::OutcomeUnknown.because(
                    "The invocation has ended and its handler has not answered. What it wrote before then may have been applied.",
                ));
            }
        };
        headers::remove_context(response.headers_mut());
        Ok(response)
    }

    async fn run_limited(
        &self,
        guarded: &Guarded,
        mut request: Request,
        tenant: Option<HeaderValue>,
    ) -> Result<Response, Refusal> {
        let full = |_| {
            Code::Overloaded.because(format!(
                "{MAX_WAITING} requests already wait for this operation. Nothing ran. Retry later."
            ))
        };
        let place = guarded.line.try_acquire().map_err(full)?;
        let slot = timeout(MAX_WAIT, guarded.limit.slot()).await.map_err(|_| {
            Code::Overloaded.because(format!(
                "This operation had no free slot for {MAX_WAIT:?}. Nothing ran. Retry later."
            ))
        })?;
        drop(place);
        if let Some(tenant) = tenant {
            request.headers_mut().insert(headers::TENANT, tenant);
        }
        self.app.forward(request, slot.map(Slot)).await
    }
}

impl Handler for Inbound {
    async fn handle(&self, mut request: Request, client: &Client) -> Result<Response, Refusal> {
        if request.method() == http::Method::CONNECT {
            return Err(
                Code::BadRequest.because("This is picket's inbound port, which opens no tunnels.")
            );
        }
        let forwarded = Forwarded::read(&request, &self.member.ownership.token).transpose();
        headers::remove_stamps(request.headers_mut());
        let Some(found) = request::find_route(&self.routes, |it| &it.operation.route, &request)?
        else {
            forwarded?;
            return Box::pin(self.app.forward(request, Unguarded)).await;
        };
        request.body_mut().allow_cancelling();
        let owner = found.0.operation.owner.as_ref();
        if matches!(forwarded, Ok(Some(_))) && !self.forwarded_lately.load(Relaxed) {
            self.forwarded_lately.store(true, Relaxed);
        }
        let tenant = match (&self.member.tenants, &forwarded) {
            (None, _) => None,
            (Some(_), Ok(Some(Forwarded { tenant: Some(vouched), .. }))) => Some(vouched.clone()),
            (Some(tenants), Ok(Some(_))) if tenants.rests_on_the_connection() => {
                return Err(Code::Unauthenticated.because(
                    "The member that forwarded this request has no `tenants` in its config, and the caller cannot be \
                     identified from here. Nothing ran. Give every member the same config.",
                ));
            }
            (Some(tenants), _) => Some(
                Box::pin(tenants.authenticate(request.headers(), client, owner.map(|it| it.lease)))
                    .await?,
            ),
        };
        match (owner, forwarded?) {
            (Some(owner), forwarded) => {
                self.run_on_owner(found, owner, request, tenant, forwarded).await
            }
            (None, _) => Box::pin(self.run_limited(found.0, request, tenant)).await,
        }
    }
}

/// Held until the handler has answered, even if the caller goes.
struct Slot(#[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit);

impl Pass for Slot {
    fn check(&self) -> Result<(), Refusal> {
        Ok(())
    }

    fn withdrawn(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    fn patience(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }
}
