//! An HTTP/2 connection to a server. It uses hyper's `h2` directly, because hyper's own client
//! cannot reset a stream that is waiting for room to send.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::header::{EXPECT, HOST};
use http::response::Parts;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use http_body::{Body as _, Frame};

use super::batched::Batched;
use super::link::Sent;
use super::{
    Body, BodyError, CONNECTION_WINDOW, MAX_HEADER_BYTES, Outcome, Request, STREAM_WINDOW, headers,
};

/// What a server is taken to allow until it has said.
const ASSUMED_STREAMS: usize = 100;
const IDLE_SWEEPS: u32 = 60;

pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    /// Each stream holds a clone, which counts them.
    defaults: Arc<(Scheme, Authority)>,
    idle_sweeps: u32,
}

impl Connection {
    pub async fn open(
        stream: super::Stream,
        scheme: Scheme,
        host: HeaderValue,
    ) -> io::Result<Self> {
        let authority = host.as_bytes().try_into().map_err(io::Error::other)?;
        let stream = Batched::new(stream);
        let (sender, driver) = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(ASSUMED_STREAMS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(stream.clone())
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(stream.flushing(driver));
        Ok(Self { sender, defaults: Arc::new((scheme, authority)), idle_sweeps: 0 })
    }

    pub fn is_open(&mut self) -> bool {
        matches!(
            self.sender.poll_ready(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(Ok(()))
        )
    }

    /// A request never queues inside the connection, where its pass could not be checked.
    pub fn has_room(&self) -> bool {
        self.streams() < self.sender.current_max_send_streams()
    }

    pub fn survives_sweep(&mut self) -> bool {
        self.idle_sweeps = if self.streams() == 0 { self.idle_sweeps + 1 } else { 0 };
        self.is_open() && self.idle_sweeps < IDLE_SWEEPS
    }

    pub fn stream(&self) -> Box<Stream> {
        Box::new(Stream {
            sender: self.sender.clone(),
            defaults: self.defaults.clone(),
            begun: Err(None),
            body: Body::default(),
            chunk: Bytes::new(),
            sent: Sent::Nothing,
            grpc: false,
            answer: None,
        })
    }

    fn streams(&self) -> usize {
        Arc::strong_count(&self.defaults) - 1
    }
}

pub(super) struct Stream {
    sender: SendRequest<Bytes>,
    defaults: Arc<(Scheme, Authority)>,
    begun: Result<(ResponseFuture, SendStream<Bytes>), Option<BodyError>>,
    body: Body,
    /// Taken from `body`, and waiting for room.
    chunk: Bytes,
    sent: Sent,
    grpc: bool,
    answer: Option<RecvStream>,
}

impl Stream {
    pub fn begin(&mut self, request: Request) {
        let (mut head, body) = request.into_parts();
        let ended = body.is_end_stream();
        self.body = body;
        self.grpc = headers::is_grpc(&head.headers);
        head.headers.remove(EXPECT);
        let host = head.headers.remove(HOST).and_then(|host| host.as_bytes().try_into().ok());
        let mut uri = std::mem::take(&mut head.uri).into_parts();
        uri.scheme = Some(self.defaults.0.clone());
        uri.authority = host.or(uri.authority).or_else(|| Some(self.defaults.1.clone()));
        let send = || {
            head.uri = Uri::from_parts(uri)?;
            Ok(self.sender.send_request(http::Request::from_parts(head, ()), ended)?)
        };
        self.begun = send().map_err(Some);
        if self.begun.is_ok() {
            self.sent = if ended { Sent::Whole } else { Sent::Part };
        }
    }

    pub fn sent(&self) -> Sent {
        self.sent
    }

    pub fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Ok((_, upload)) = &mut self.begun else { return Poll::Ready(()) };
        while self.sent == Sent::Part {
            if upload.poll_reset(cx).is_ready() {
                break;
            }
            match ready!(send_some(upload, &mut self.body, &mut self.chunk, cx)) {
                Ok(sent) => self.sent = sent,
                Err(_) => upload.send_reset(Reason::CANCEL),
            }
        }
        Poll::Ready(())
    }

    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Parts, BodyError>> {
        let _ = self.poll_upload(cx);
        let (head, _) = self
            .begun
            .as_mut()
            .map_err(|error| error.take().unwrap_or("no request has begun".into()))?;
        let response = ready!(Pin::new(head).poll(cx)).inspect_err(|error| {
            // Both are the server's promise that it did not look at the request.
            if error.is_remote()
                && (error.reason() == Some(Reason::REFUSED_STREAM)
                    || error.is_go_away() && error.reason() == Some(Reason::NO_ERROR))
            {
                self.sent = Sent::Nothing;
            }
        });
        let (head, answer) = response?.into_parts();
        self.answer = Some(answer);
        Poll::Ready(Ok(head))
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        let _ = self.poll_upload(cx);
        let answer = self.answer.as_mut().expect("the answer has begun");
        if let Some(data) = ready!(answer.poll_data(cx)).transpose()? {
            answer.flow_control().release_capacity(data.len())?;
            return Poll::Ready(Ok(Some(Frame::data(data))));
        }
        Poll::Ready(Ok(ready!(answer.poll_trailers(cx))?.map(Frame::trailers)))
    }

    pub fn answer_ended(&self) -> bool {
        self.answer.as_ref().is_some_and(RecvStream::is_end_stream)
    }

    /// A reset is not acknowledged, and a gRPC server acts on each message that it has got.
    pub fn reset(mut self) -> Outcome {
        if let Ok((_, upload)) = &mut self.begun {
            upload.send_reset(Reason::CANCEL);
        }
        if self.grpc { Outcome::Unknown } else { Outcome::Abandoned }
    }
}

/// Hands over no more than the server has room for, so that little lies queued beyond a check.
fn send_some(
    upload: &mut SendStream<Bytes>,
    body: &mut Body,
    chunk: &mut Bytes,
    cx: &mut Context<'_>,
) -> Poll<Result<Sent, BodyError>> {
    if chunk.is_empty() {
        match ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => *chunk = data,
            Some(Err(trailers)) => {
                upload.send_trailers(trailers.into_trailers().unwrap_or_default())?;
                return Poll::Ready(Ok(Sent::Whole));
            }
            None => {}
        }
    }
    upload.reserve_capacity(chunk.len());
    while upload.capacity() == 0 && !chunk.is_empty() {
        ready!(upload.poll_capacity(cx)).ok_or("the stream is closed")??;
    }
    let part = chunk.split_to(upload.capacity().min(chunk.len()));
    let ended = chunk.is_empty() && body.is_end_stream();
    upload.send_data(part, ended)?;
    Poll::Ready(Ok(if ended { Sent::Whole } else { Sent::Part }))
}
