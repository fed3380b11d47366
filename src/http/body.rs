//! The one body type of requests and answers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::caller::Unsent;
use super::{Code, Refusal, Response, headers};

pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

/// Bytes that are at hand, followed by what is still to come.
#[derive(Default)]
pub struct Body {
    ready: Bytes,
    rest: Rest,
    /// Kept until the whole request has been passed on.
    pub(super) unsent: Option<Unsent>,
}

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Trailers(Box<HeaderMap>),
    Request(Incoming),
    Fed(mpsc::Receiver<Option<Frame<Bytes>>>),
}

/// Feeds a body. The body ends in an error unless it is sent `None`, so a cut never looks complete.
pub type Feed = mpsc::Sender<Option<Frame<Bytes>>>;

impl Body {
    pub fn whole(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self {
            ready: data,
            rest: trailers.map_or(Rest::Nothing, |map| Rest::Trailers(Box::new(map))),
            unsent: None,
        }
    }

    pub fn fed(first: Bytes) -> (Feed, Self) {
        let (feed, frames) = mpsc::channel(1);
        (feed, Self { ready: first, rest: Rest::Fed(frames), unsent: None })
    }

    /// Lets a hang-up cancel the request before it has been passed on, as while it waits in line.
    pub fn allow_cancelling(&mut self) {
        self.unsent = None;
    }

    /// Reads the whole body into memory. It can still be sent on afterwards, trailers and all,
    /// and so can one that is too large.
    pub async fn buffer(&mut self, limit: usize) -> Result<Bytes, Refusal> {
        self.buffer_within(limit, None).await
    }

    /// The same, counted against `allowance` for as long as any of the bytes are kept.
    pub async fn buffer_within(
        &mut self,
        limit: usize,
        allowance: Option<&'static Semaphore>,
    ) -> Result<Bytes, Refusal> {
        let too_large = || {
            Code::TooLarge.because(format!(
                "picket must read this body whole, and it is over the limit of {limit} bytes. Nothing ran. \
                 Send less, or do without a key in the body and without Picket-Effect."
            ))
        };
        if self.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let (mut held, mut trailers) = (Held { data: Vec::new(), share: None }, None);
        while let Some(frame) = self.frame().await {
            let frame = frame.map_err(|error| {
                Code::BadRequest.because(format!("The body broke off: {error}. Nothing ran."))
            })?;
            let Some(chunk) = frame.data_ref() else {
                trailers = frame.into_trailers().ok();
                continue;
            };
            let added = held.add(chunk, allowance);
            if let Err(refusal) = if held.data.len() > limit { Err(too_large()) } else { added } {
                self.ready = Bytes::from_owner(held);
                return Err(refusal);
            }
        }
        *self =
            Self { unsent: self.unsent.take(), ..Self::whole(Bytes::from_owner(held), trailers) };
        Ok(self.ready.clone())
    }

    /// Those of a body that has been buffered.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        match &self.rest {
            Rest::Trailers(trailers) => Some(trailers),
            _ => None,
        }
    }
}

struct Held {
    data: Vec<u8>,
    share: Option<SemaphorePermit<'static>>,
}

impl Held {
    /// The chunk is kept even where there is no room for it, so that the body stays whole.
    fn add(&mut self, chunk: &[u8], allowance: Option<&'static Semaphore>) -> Result<(), Refusal> {
        self.data.extend_from_slice(chunk);
        let Some(allowance) = allowance else { return Ok(()) };
        let more = allowance.try_acquire_many(chunk.len() as u32).map_err(|_| {
            Code::Overloaded.because(
                "Picket must read this body whole, and other such bodies fill the memory set aside for that. \
                 Nothing ran. Retry later.",
            )
        })?;
        match &mut self.share {
            Some(share) => share.merge(more),
            None => self.share = Some(more),
        }
        Ok(())
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl From<Bytes> for Body {
    fn from(data: Bytes) -> Self {
        Self::whole(data, None)
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<Incoming> for Body {
    fn from(incoming: Incoming) -> Self {
        Self { rest: Rest::Request(incoming), ..Self::default() }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if !self.ready.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ready)))));
        }
        let next = match &mut self.rest {
            Rest::Nothing => None,
            Rest::Trailers(trailers) => Some(Frame::trailers(std::mem::take(trailers))),
            Rest::Request(incoming) => {
                let mut frame = ready!(Pin::new(incoming).poll_frame(cx)).transpose()?;
                if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
                    headers::remove_stamps(trailers);
                }
                frame
            }
            Rest::Fed(frames) => ready!(frames.poll_recv(cx)).ok_or("the stream was cut")?,
        };
        if next.as_ref().is_none_or(Frame::is_trailers) {
            self.rest = Rest::Nothing;
        }
        Poll::Ready(next.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty()
            && match &self.rest {
                Rest::Nothing => true,
                Rest::Request(incoming) => incoming.is_end_stream(),
                Rest::Trailers(_) | Rest::Fed(_) => false,
            }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            Rest::Nothing => SizeHint::with_exact(self.ready.len() as u64),
            Rest::Request(incoming) => {
                incoming.size_hint().exact().map_or_else(SizeHint::new, |rest| {
                    SizeHint::with_exact(rest.saturating_add(self.ready.len() as u64))
                })
            }
            Rest::Trailers(_) | Rest::Fed(_) => SizeHint::new(),
        }
    }
}

pub fn json(value: &serde_json::Value) -> Response {
    let mut response = Response::new(format!("{value}\n").into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
