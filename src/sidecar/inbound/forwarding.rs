//! Passing a request to the member that owns its key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::HeaderValue;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::config::{Config, Origin, Secret, Tls};
use crate::fence::Fence;
use crate::http::{
    self as forwarding, Code, Link, Pass, Refusal, Request, Response, Upstreams, headers,
};
use crate::ownership::{Ownership, Peer, Placement};

const MAX_HOPS: u8 = 8;
const RECONNECT_AFTER: Duration = Duration::from_millis(100);
/// A member that stops gracefully answers before it leaves, but the news may overtake the answer.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

/// `Picket-Forwarded: TOKEN;FENCE;HOPS;TENANT`. The token is the receiver's own, read from the
/// store, so it shows both that the sender is a member and that it has reached the one it meant.
#[derive(Debug, PartialEq)]
pub struct Forwarded {
    pub fence: Fence,
    pub hops: u8,
    pub tenant: Option<HeaderValue>,
}

impl Forwarded {
    pub fn read(request: &Request, token: &Secret) -> Option<Result<Self, Refusal>> {
        let header = request.headers().get(headers::FORWARDED)?;
        Some(match Self::parse(header.as_bytes(), token) {
            Some(forwarded) if forwarded.hops <= MAX_HOPS => Ok(forwarded),
            Some(_) => Err(Code::NoOwner.because("The key's shard kept moving while the request followed it. Nothing ran. Retry.")),
            None => Err(Code::NoOwner.because(
                "The request was forwarded to another member than the one meant. Nothing ran. Retry; if this goes on, \
                 give each member a listen.advertise that reaches it alone.",
            )),
        })
    }

    fn parse(header: &[u8], token: &Secret) -> Option<Self> {
        let mut fields = header.splitn(4, |byte| *byte == b';');
        if !same_secret(fields.next()?, token.0.as_bytes()) {
            return None;
        }
        let fence = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let hops = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let tenant =
            Some(HeaderValue::from_bytes(fields.next()?).ok()?).filter(|tenant| !tenant.is_empty());
        Some(Self { fence, hops, tenant })
    }

    pub fn header(&self, token: &Secret) -> Result<HeaderValue, Refusal> {
        let mut header = format!("{};{};{};", token.0, self.fence, self.hops).into_bytes();
        header.extend(self.tenant.iter().flat_map(HeaderValue::as_bytes));
        header.try_into().map_err(|_| {
            Code::NoOwner.because("The owner's record in the store is damaged. Nothing ran.")
        })
    }

    pub async fn send(
        self,
        link: Link,
        mut request: Request,
        peer: Arc<Peer>,
        ownership: Arc<Ownership>,
    ) -> Result<Response, Refusal> {
        let header = self.header(&peer.token)?;
        request.headers_mut().insert(headers::FORWARDED, header);
        forwarding::send(
            link,
            request,
            WhileMember { peer, ownership, gone: AtomicBool::new(false) },
        )
        .await
    }
}

/// Takes the same time wherever the two differ.
fn same_secret(given: &[u8], own: &[u8]) -> bool {
    given.len() == own.len()
        && given.iter().zip(own).fold(0, |differs, (a, b)| std::hint::black_box(differs | (a ^ b)))
            == 0
}

pub struct Peers {
    upstreams: Upstreams,
    https: bool,
}

impl Peers {
    pub fn new(config: &Config) -> Self {
        // With no CA named, members trust whoever issued their own certificate chain.
        let tls = config
            .listen
            .tls
            .clone()
            .map(|tls| Tls { ca_file: tls.ca_file.clone().or(tls.cert_file.clone()), ..tls });
        Self { https: tls.is_some(), upstreams: Upstreams::new(tls) }
    }

    /// A connection to the owner, or why there is none. Nothing of the request is sent.
    pub fn reach<'a>(
        &self,
        peer: &Peer,
        request: &Request,
        placement: &'a watch::Sender<Placement>,
        fence: Fence,
    ) -> impl Future<Output = Result<Link, String>> + use<'a> {
        let authority = peer.address.as_ref().and_then(|address| address.parse().ok());
        let upstream =
            authority.ok_or_else(|| "it has no inbound port".to_owned()).and_then(|authority| {
                let upstream = self
                    .upstreams
                    .get(&Origin::new(self.https, &authority))
                    .map_err(|refusal| refusal.cause())?;
                Ok((upstream.prefers_http2(request), upstream))
            });
        async move {
            let (http2, upstream) = upstream?;
            tokio::select! {
                biased;
                link = upstream.link(http2) => link.map_err(|refusal| refusal.cause()),
                () = moved(placement, fence) => Err("it lost the shard".into()),
            }
        }
    }
}

/// Waits before the next try at an owner that could not be reached.
pub async fn pause(placement: &watch::Sender<Placement>, fence: Fence) {
    let _ = timeout(RECONNECT_AFTER, moved(placement, fence)).await;
}

async fn moved(placement: &watch::Sender<Placement>, from: Fence) {
    let has_moved = |placement: &Placement| match placement {
        Placement::Local(tenure) => tenure.fence != from,
        Placement::Remote { fence, .. } => *fence != from,
        Placement::Vacant => true,
    };
    let _ = placement.subscribe().wait_for(has_moved).await;
}

/// A forward ends when its target's session does. A mere handoff does not end it, because the
/// target then finishes the request or passes it on.
struct WhileMember {
    peer: Arc<Peer>,
    ownership: Arc<Ownership>,
    gone: AtomicBool,
}

impl Pass for WhileMember {
    fn check(&self) -> Result<(), Refusal> {
        match self.gone.load(Relaxed) {
            true => Err(Code::NoOwner.because("The key's owner was deposed. Nothing ran. Retry.")),
            false => Ok(()),
        }
    }

    async fn withdrawn(&self) {
        let mut members = self.ownership.members.subscribe();
        let _ = members
            .wait_for(|members| members.iter().all(|it| it.session != self.peer.session))
            .await;
        sleep(LAST_ANSWERS).await;
        self.gone.store(true, Relaxed);
    }
}
