//! An answer's body, from its head to its end.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::response::Parts;
use http_body::Frame;
use tokio::time::timeout;

use super::body::Feed;
use super::exchange::{Exchange, Failure, abandon, guarded};
use super::link::Sent;
use super::{Body, BodyError, Outcome, Pass, headers};

/// How long the answer to a write may run on once its caller or its pass is gone.
const FINISH_WITHIN: Duration = Duration::from_secs(10);
/// A caller that reads more slowly than this by then is cut, so that it holds nobody up.
const SLOW_READER: Duration = Duration::from_millis(250);

type Next = Result<Option<Frame<Bytes>>, BodyError>;

impl<P: Pass> Exchange<P> {
    /// Most answers arrive with their head, and end here. Others get a task.
    pub(super) fn into_answer(mut self, head: &Parts) -> Body {
        let mut first = Bytes::new();
        let mut next = self.frame_at_hand();
        if let Poll::Ready(Ok(Some(frame))) = &next
            && let Some(data) = frame.data_ref()
        {
            first = data.clone();
            next = self.frame_at_hand();
        }
        let accepted = head.status.is_success();
        let next = match next {
            // gRPC reads a status in the head only if the stream ends with that very frame.
            Poll::Ready(Ok(last)) if is_last(&last) => {
                self.conclude(accepted);
                return Body::whole(first, last.and_then(trailers));
            }
            Poll::Ready(next) => Some(next),
            Poll::Pending => None,
        };
        let (feed, body) = Body::fed(first);
        let endless = headers::has_type(&head.headers, "text/event-stream");
        let relay = Relay { exchange: self, feed: Some(feed), next, endless, accepted };
        tokio::spawn(relay.run());
        body
    }

    /// The answer has ended. A server that has said yes still wants the rest of the request.
    fn conclude(self, accepted: bool) {
        match accepted && self.link.sent() != Sent::Whole {
            true => drop(tokio::spawn(finish_upload(self))),
            false => self.finish(),
        }
    }

    fn frame_at_hand(&mut self) -> Poll<Next> {
        if self.link.answer_ended() {
            Poll::Ready(Ok(None))
        } else if self.link.sent() == Sent::Whole {
            self.link.poll_frame(&mut Context::from_waker(Waker::noop()))
        } else {
            Poll::Pending
        }
    }
}

fn is_last(frame: &Option<Frame<Bytes>>) -> bool {
    frame.as_ref().is_none_or(Frame::is_trailers)
}

fn trailers(frame: Frame<Bytes>) -> Option<HeaderMap> {
    without_context(frame).into_trailers().ok()
}

/// A handler may echo its request's headers as trailers.
fn without_context(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    frame.trailers_mut().into_iter().for_each(headers::remove_context);
    frame
}

struct Relay<P> {
    exchange: Exchange<P>,
    /// `None` once the caller is gone.
    feed: Option<Feed>,
    /// Read from the server, and not yet given to the caller.
    next: Option<Next>,
    endless: bool,
    accepted: bool,
}

impl<P: Pass> Relay<P> {
    async fn run(mut self) {
        let mut ended = self.relay().await;
        let is_write = self.exchange.pass.patience().is_some();
        let whole = self.exchange.link.sent() == Sent::Whole;
        if is_write && whole && !self.endless && matches!(ended, Err(Failure::Withdrawn)) {
            ended = timeout(FINISH_WITHIN, self.run_out()).await.unwrap_or(Err(Failure::Withdrawn));
        }
        let Self { exchange, feed, .. } = self;
        match ended {
            Ok(last) => {
                exchange.conclude(self.accepted);
                deliver(feed, last).await;
            }
            Err(Failure::Withdrawn) if is_write && whole => {
                drop(feed);
                abandon(exchange.link, exchange.pass, (!self.endless).then_some(Outcome::Unknown))
                    .await;
            }
            Err(_) => exchange.break_off(),
        }
    }

    /// Returns the last frame without delivering it, so that the pass is settled first.
    async fn relay(&mut self) -> Result<Option<Frame<Bytes>>, Failure> {
        let Exchange { link, pass, .. } = &mut self.exchange;
        let feed = self.feed.as_ref().expect("the caller is still there");
        let copy = async {
            loop {
                // A caller may not read until it has finished sending.
                let upload = guarded(pass, |cx| {
                    let _ = link.poll_upload(cx);
                    Poll::Pending
                });
                let room = tokio::select! {
                    biased;
                    room = feed.reserve() => room.map_err(|_| Failure::Withdrawn)?,
                    failed = upload => failed?,
                };
                // Read only once there is room, so that a slow caller pins few buffers.
                let frame = match self.next.take() {
                    Some(next) => next.map_err(Failure::Broken)?,
                    None => guarded(pass, |cx| link.poll_frame(cx)).await?,
                };
                if is_last(&frame) || link.answer_ended() {
                    return Ok(frame);
                }
                room.send(frame);
            }
        };
        let ended = tokio::select! {
            biased;
            ended = copy => ended,
            () = feed.closed() => Err(Failure::Withdrawn),
        };
        if ended.is_err() && feed.is_closed() {
            pass.caller_left();
        }
        ended
    }

    /// Reads the rest of a write's answer, for the caller if it keeps up and otherwise for nobody.
    async fn run_out(&mut self) -> Result<Option<Frame<Bytes>>, Failure> {
        let link = &mut self.exchange.link;
        loop {
            let next = match self.next.take() {
                Some(next) => next,
                None => poll_fn(|cx| link.poll_frame(cx)).await,
            };
            let frame = next.map_err(Failure::Broken)?;
            if is_last(&frame) || link.answer_ended() {
                return Ok(frame);
            }
            if let Some(feed) = &self.feed
                && feed.send_timeout(frame, SLOW_READER).await.is_err()
            {
                self.feed = None;
            }
        }
    }
}

async fn deliver(feed: Option<Feed>, last: Option<Frame<Bytes>>) {
    let Some(feed) = feed else { return };
    // An error means that the caller has gone, and then nothing is owed to it.
    if last.is_some() {
        let _ = feed.send(last.map(without_context)).await;
    }
    let _ = feed.send(None).await;
}

async fn finish_upload<P: Pass>(mut exchange: Exchange<P>) {
    match guarded(&exchange.pass, |cx| exchange.link.poll_upload(cx).map(Ok)).await {
        Ok(()) => exchange.finish(),
        Err(_) => exchange.break_off(),
    }
}
