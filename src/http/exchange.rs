//! One request, from its first byte to the head of its answer.

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONTENT_LENGTH, SERVER, TRANSFER_ENCODING, UPGRADE};
use http::response::Parts;
use http::{StatusCode, Version};
use tokio::time::timeout;

use super::caller::Unsent;
use super::link::{Link, Sent};
use super::{Body, BodyError, Code, Outcome, Pass, Refusal, Request, Response, headers, tunnel};

/// Sends a request under a pass, and settles the pass even if this future is dropped.
pub async fn send(
    mut link: Link,
    mut request: Request,
    pass: impl Pass,
) -> Result<Response, Refusal> {
    // Connecting may have taken a while.
    pass.check()?;
    let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    let unsent = request.body_mut().unsent.take();
    link.begin(request);
    let mut watched = Watched(Some(Exchange { link, pass, doubtful: false }));
    let head = watched.get().head(unsent).await;
    let mut exchange = watched.0.take().expect("only a drop empties it");
    let mut head = match head {
        Ok(head) => head,
        Err(failure) => return Err(exchange.fail(failure)),
    };
    exchange.doubtful = casts_doubt(&head);
    headers::remove_hop_by_hop(&mut head.headers);
    if head.headers.contains_key(TRANSFER_ENCODING) {
        head.headers.remove(CONTENT_LENGTH);
    }
    head.version = Version::HTTP_11;
    if head.status != StatusCode::SWITCHING_PROTOCOLS {
        let body = exchange.into_answer(&head);
        return Ok(Response::from_parts(head, body));
    }
    let Exchange { link, pass, .. } = exchange;
    let (Some(upgrade), Some(server)) = (upgrade, link.into_stream()) else {
        pass.settle(Outcome::Unknown);
        return Err(Code::OutcomeUnknown
            .because("The server switched protocols unasked. The request may have been applied."));
    };
    tokio::spawn(tunnel::after_upgrade(upgrade, server, pass));
    Ok(Response::from_parts(head, Body::default()))
}

/// Whether a proxy further on may have lost touch with a server that is still working.
fn casts_doubt(head: &Parts) -> bool {
    let unavailable = match head.status {
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
            return !Code::Unreachable.is_in(&head.headers);
        }
        StatusCode::SERVICE_UNAVAILABLE => true,
        StatusCode::OK if Code::OutcomeUnknown.is_in(&head.headers) => return true,
        StatusCode::OK => head.headers.get("grpc-status").is_some_and(|status| status == "14"),
        _ => false,
    };
    // Envoy, and so Istio, says "unavailable" also of a request that it has sent.
    unavailable
        && head.headers.get(SERVER).is_some_and(|name| name.as_bytes().ends_with(b"envoy"))
        && !Code::ALL.iter().any(|code| code.is_in(&head.headers))
}

pub(super) struct Exchange<P> {
    pub link: Link,
    pub pass: P,
    /// The answer does not show that the work has ended.
    doubtful: bool,
}

pub(super) enum Failure {
    Withdrawn,
    Broken(BodyError),
}

/// Polls the link for as long as the pass holds, and asks the pass before each poll.
pub(super) async fn guarded<T>(
    pass: &impl Pass,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Result<T, BodyError>>,
) -> Result<T, Failure> {
    let mut withdrawn = pin!(pass.withdrawn());
    poll_fn(|cx| {
        pass.check().map_err(|_| Failure::Withdrawn)?;
        match poll(cx) {
            Poll::Pending => withdrawn.as_mut().poll(cx).map(|()| Err(Failure::Withdrawn)),
            ready => ready.map_err(Failure::Broken),
        }
    })
    .await
}

impl<P: Pass> Exchange<P> {
    async fn head(&mut self, mut unsent: Option<Unsent>) -> Result<Parts, Failure> {
        let head = guarded(&self.pass, |cx| {
            let head = self.link.poll_head(cx);
            // hyper lets go of a body while the end of it is still in its buffer.
            unsent.take_if(|_| self.link.sent() == Sent::Whole);
            head
        })
        .await;
        match (&head, self.link.sent(), self.pass.patience()) {
            // There is nothing left to block, and the answer is the honest thing to give.
            (Err(Failure::Withdrawn), Sent::Whole, Some(patience)) => {
                Box::pin(self.late_head(patience)).await
            }
            _ => head,
        }
    }

    async fn late_head(&mut self, patience: Duration) -> Result<Parts, Failure> {
        let head = timeout(patience, poll_fn(|cx| self.link.poll_head(cx))).await;
        head.map_err(|_| Failure::Withdrawn)?.map_err(Failure::Broken)
    }

    fn fail(self, failure: Failure) -> Refusal {
        let cause = match (&failure, self.pass.check()) {
            (Failure::Withdrawn, Err(refusal)) if self.link.sent() == Sent::Nothing => {
                return refusal;
            }
            (Failure::Withdrawn, Err(refusal)) => {
                format!("its leave to run ended ({})", refusal.code.as_str())
            }
            (Failure::Withdrawn, Ok(())) => "its leave to run ended".into(),
            (Failure::Broken(error), _) => {
                error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"))
            }
        };
        let refusal = match self.link.sent() {
            Sent::Nothing => Code::Unreachable.because(format!("The request was not sent: {cause}. It is safe to retry.")),
            _ => Code::OutcomeUnknown.because(format!(
                "The request got no answer: {cause}. It may have been applied, so look before you send it again."
            )),
        };
        self.break_off();
        refusal
    }

    /// Ends an exchange that will get no complete answer.
    pub fn break_off(self) {
        let Self { link, pass, .. } = self;
        match (link.sent(), pass.patience()) {
            (Sent::Nothing, _) => pass.settle(Outcome::NotSent),
            (Sent::Part, Some(_)) => drop(tokio::spawn(abandon(link, pass, None))),
            _ => pass.settle(Outcome::Unknown),
        }
    }

    pub fn finish(self) {
        self.link.recycle();
        self.pass.settle(if self.doubtful { Outcome::Unknown } else { Outcome::Answered });
    }

    /// Sees a whole request through for a caller who has gone.
    async fn outlast_caller(mut self, patience: Duration) {
        match self.late_head(patience).await {
            Ok(head) => {
                self.doubtful = casts_doubt(&head);
                drop(self.into_answer(&head));
            }
            Err(_) => self.break_off(),
        }
    }
}

/// Cuts the exchange, and settles it once the server has noticed: as `outcome`, if one is given.
pub(super) async fn abandon(link: Link, pass: impl Pass, outcome: Option<Outcome>) {
    let noticed = timeout(pass.patience_after_cut().unwrap_or_default(), link.abandon()).await;
    pass.settle(outcome.or(noticed.ok()).unwrap_or(Outcome::Unknown));
}

/// hyper drops a request's future when its caller hangs up. The bookkeeping must outlast that.
struct Watched<P: Pass>(Option<Exchange<P>>);

impl<P: Pass> Watched<P> {
    fn get(&mut self) -> &mut Exchange<P> {
        self.0.as_mut().expect("only a drop empties it")
    }
}

impl<P: Pass> Drop for Watched<P> {
    fn drop(&mut self) {
        let Some(exchange) = self.0.take() else { return };
        exchange.pass.caller_left();
        match (exchange.link.sent(), exchange.pass.patience()) {
            (Sent::Whole, Some(patience)) => drop(tokio::spawn(exchange.outlast_caller(patience))),
            _ => exchange.break_off(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubts(status: u16, headers: &[(&str, &str)]) -> bool {
        let response = http::Response::builder().status(status);
        let response = headers.iter().fold(response, |it, (name, value)| it.header(*name, *value));
        casts_doubt(&response.body(()).unwrap().into_parts().0)
    }

    #[test]
    fn a_proxy_that_lost_its_server_gives_no_answer() {
        assert!(doubts(502, &[]) && doubts(504, &[]));
        assert!(doubts(503, &[("server", "istio-envoy")]));
        assert!(doubts(200, &[("server", "envoy"), ("grpc-status", "14")]));
    }

    #[test]
    fn a_servers_own_word_is_an_answer() {
        assert!(!doubts(503, &[]) && !doubts(500, &[("server", "envoy")]));
        assert!(!doubts(200, &[("server", "envoy")]));
        let mut refusal = Code::Overloaded.because("full").into_response(false).into_parts().0;
        refusal.headers.insert(SERVER, "envoy".parse().unwrap());
        assert!(!casts_doubt(&refusal));
    }
}
