//! The application's requests: protected ones are checked and stamped, and the rest pass.

mod entrance;
mod permit;
mod stamp;
mod targets;

use std::sync::Arc;

use http::header::{HOST, UPGRADE};

use self::permit::Permit;
use self::targets::{Target, Targets};
use super::Member;
use super::work::{Invocation, Use};
use crate::clock::Moment;
use crate::config::Origin;
use crate::fence::shard_of;
use crate::http::{
    Client, Code, Refusal, Request, Response, Server, Unguarded, Upstreams, headers,
};
use crate::request::{self, Touched};

pub struct Outbound {
    member: Arc<Member>,
    server: Arc<Server>,
    pub targets: Targets,
    others: Upstreams,
}

impl Outbound {
    pub fn new(member: Arc<Member>, server: Arc<Server>) -> anyhow::Result<Arc<Self>> {
        let targets = Targets::new(&member.config)?;
        Ok(Arc::new(Self { member, server, targets, others: Upstreams::new(None) }))
    }

    async fn send(
        &self,
        destination: &Origin,
        mut request: Request,
        client: &Client,
    ) -> Result<Response, Refusal> {
        let Some((target, is_protected)) = self.targets.find(destination, &request).await? else {
            headers::remove_stamps(request.headers_mut());
            return Box::pin(self.others.get(destination)?.forward(request, Unguarded)).await;
        };
        if target.is_local_port(destination) {
            request.headers_mut().insert(HOST, target.host.clone());
        }
        if !is_protected {
            headers::remove_stamps(request.headers_mut());
            return Box::pin(target.upstream.forward(request, Unguarded)).await;
        }
        let permit = self.check_and_stamp(target, &mut request, client).await?;
        let response = target.upstream.forward(request, permit).await?;
        if response.status().is_client_error() && Code::StaleFence.is_in(response.headers()) {
            self.member.ownership.refresh.notify_one();
        }
        Ok(response)
    }

    /// `None` is a read that belongs to no tenure, and goes unstamped.
    pub async fn check_and_stamp(
        &self,
        target: &Target,
        request: &mut Request,
        client: &Client,
    ) -> Result<Option<Permit>, Refusal> {
        let resource = &target.resource;
        let is_write = request::is_write(resource, request);
        if is_write {
            stamp::check_fenceable(resource, request)?;
        }
        let patience = is_write.then_some(resource.max_request_time);
        let permit = match self.member.process(resource.lease) {
            Some(process) => {
                let usage = if request.headers().contains_key(UPGRADE) {
                    Use::Tunnel
                } else {
                    patience.map_or(Use::Read, Use::Write)
                };
                Some(Permit::Process(process.pass(client, usage).await?))
            }
            None => {
                let invocation = headers::context(request.headers())
                    .map(|text| self.member.contexts.find(text))
                    .transpose()?;
                self.permit_by_context(target, request, invocation, is_write).await?
            }
        };
        headers::remove_stamps(request.headers_mut());
        if let Some(permit) = &permit {
            stamp::stamp(resource, request, permit, is_write)?;
            target.stamped.inc();
        }
        Ok(permit)
    }

    async fn permit_by_context(
        &self,
        target: &Target,
        request: &mut Request,
        invocation: Option<Arc<Invocation>>,
        is_write: bool,
    ) -> Result<Option<Permit>, Refusal> {
        let resource = &target.resource;
        let lease = &self.member.ownership.leases[resource.lease];
        invocation.as_ref().map(Invocation::check).transpose()?;
        if is_write && invocation.is_none() {
            return Err(no_context(&resource.name));
        }
        let shards = lease.config.shards;
        let Touched { key, tenant } =
            request::resource_key(resource, shards, request, is_write).await?;
        let shard = if shards == 1 { Some(0) } else { key.map(|key| shard_of(&key, shards)) };
        if tenant.is_some() || is_write && target.has_tenants {
            let own =
                invocation.as_ref().ok_or_else(|| no_context(&resource.name))?.tenant.as_ref();
            if tenant.is_none() || own.map(|it| it.as_bytes()) != tenant.as_deref() {
                return Err(Code::Forbidden.because("The path does not name the tenant that this invocation runs for. Nothing was sent."));
            }
        }
        // Tracing libraries send the context everywhere, so on a read another lease's says nothing.
        let Some(invocation) = invocation.filter(|it| is_write || it.lease() == resource.lease)
        else {
            let held = shard.and_then(|shard| lease.tenure(shard));
            return Ok(held.filter(|tenure| tenure.check(Moment::now()).is_ok()).map(Permit::Read));
        };
        if invocation.lease() != resource.lease
            || shard.is_some_and(|shard| shard != invocation.tenure.shard)
        {
            return Err(Code::WrongShard.because(format!(
                "The context is for shard {}, and this request to `{}` touches a key outside it. Nothing was sent. \
                 Call an operation for that key instead.",
                invocation.tenure.shard_header.to_str().unwrap_or_default(),
                resource.name,
            )));
        }
        if is_write {
            invocation.spend_effect()?;
        }
        Ok(Some(Permit::Context {
            invocation,
            patience: is_write.then_some(resource.max_request_time),
        }))
    }
}

fn no_context(resource: &str) -> Refusal {
    Code::NoContext.because(format!(
        "This request to `{resource}` belongs to no invocation. Nothing was sent. Copy the Picket-Context header \
         from the request that is being handled, or get one from POST /v1/invocations."
    ))
}
