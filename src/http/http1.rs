//! An HTTP/1.1 connection to a server. It has no task of its own: its current request drives it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_LENGTH, COOKIE, EXPECT, HOST, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderValue, StatusCode, Uri, Version};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;
use tokio::task::unconstrained;

use super::alarm::Alarm;
use super::link::Sent;
use super::stream::Progress;
use super::{Body, BodyError, MAX_HEADER_BYTES, Request, Stream};

/// How long a body is held back for `100 Continue`, which some servers never send.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
const CLOSED: &str = "the server closed the connection";

pub(super) struct Connection {
    sender: http1::SendRequest<Upload>,
    driver: http1::Connection<TokioIo<Stream>, Upload>,
    closed: bool,
    alarm: Arc<Alarm>,
    /// Rings `alarm`.
    waker: Waker,
    default_host: HeaderValue,
    progress: Arc<Progress>,
    head: Option<BoxFuture<'static, hyper::Result<http::Response<Incoming>>>>,
    answer: Option<Incoming>,
}

/// Polls what only driving the connection can make ready. A real waker would wake the task that
/// is already running, and tokio's budget must not hide a result that no wake-up will follow.
fn poll_driven<F: Future + Unpin>(future: F) -> Poll<F::Output> {
    unconstrained(future).poll_unpin(&mut Context::from_waker(Waker::noop()))
}

impl Connection {
    pub async fn open(mut stream: Stream, default_host: HeaderValue) -> io::Result<Box<Self>> {
        let progress = Arc::<Progress>::default();
        stream.progress = Some(progress.clone());
        let (sender, driver) = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .max_header_size(MAX_HEADER_BYTES as usize)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        let alarm = Arc::<Alarm>::default();
        let waker = Waker::from(alarm.clone());
        waker.wake_by_ref();
        Ok(Box::new(Self {
            sender,
            driver,
            closed: false,
            alarm,
            waker,
            default_host,
            progress,
            head: None,
            answer: None,
        }))
    }

    fn drive(&mut self) {
        if !self.closed && self.alarm.take() {
            // An error reaches the request or the answer's body too, and is reported from there.
            self.closed =
                self.driver.poll_without_shutdown(&mut Context::from_waker(&self.waker)).is_ready();
        }
    }

    /// Also notices a close by the server while the connection lay idle.
    pub fn is_ready(&mut self) -> bool {
        let look = poll_fn(|_| {
            self.drive();
            Poll::Ready(!self.closed && self.sender.is_ready())
        });
        poll_driven(look) == Poll::Ready(true)
    }

    /// Whether the connection may serve another request.
    pub fn finish(&mut self) -> bool {
        self.answer = None;
        !self.closed && self.progress.is_whole()
    }

    pub fn begin(&mut self, mut request: Request) {
        let left = declared_length(&request);
        self.address(&mut request);
        self.progress.reset();
        let hold = request.headers().contains_key(EXPECT).then(|| hold_for_continue(&mut request));
        if request.body().is_end_stream() || left == Some(0) {
            self.progress.end_body();
        }
        let request =
            request.map(|body| Upload { body, left, hold, progress: self.progress.clone() });
        self.head = Some(self.sender.send_request(request).boxed());
        self.waker.wake_by_ref();
    }

    fn address(&self, request: &mut Request) {
        if !request.headers().contains_key(HOST) {
            let named =
                request.uri().authority().and_then(|authority| authority.as_str().parse().ok());
            request.headers_mut().insert(HOST, named.unwrap_or_else(|| self.default_host.clone()));
        }
        if request.uri().authority().is_some() {
            *request.uri_mut() =
                request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        }
        if std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_2 {
            let has_body = !request.body().is_end_stream();
            let headers = request.headers_mut();
            if has_body && !headers.contains_key(CONTENT_LENGTH) {
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
            // HTTP/2 splits cookies over many lines, and HTTP/1 allows one.
            let cookies: Vec<_> =
                headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
            if cookies.len() > 1 {
                let joined = cookies.join(&b"; "[..]);
                headers.insert(COOKIE, joined.try_into().expect("it is made of header values"));
            }
        }
    }

    pub fn sent(&self) -> Sent {
        match (self.progress.has_begun(), self.progress.is_whole()) {
            (false, _) => Sent::Nothing,
            (true, false) => Sent::Part,
            (true, true) => Sent::Whole,
        }
    }

    pub fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.progress.is_whole() {
            self.drive();
        }
        if self.closed || self.progress.is_whole() { Poll::Ready(()) } else { self.alarm.wait(cx) }
    }

    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Parts, BodyError>> {
        self.drive();
        let head = self.head.as_mut().expect("a request has begun");
        let (head, answer) = match poll_driven(head) {
            Poll::Pending if self.closed => return Poll::Ready(Err(CLOSED.into())),
            Poll::Pending => return self.alarm.wait(cx),
            Poll::Ready(response) => response?.into_parts(),
        };
        (self.head, self.answer) = (None, Some(answer));
        Poll::Ready(Ok(head))
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        let mut frame = self.next_frame();
        if frame.is_pending() {
            self.drive();
            frame = self.next_frame();
        }
        match frame {
            Poll::Pending if self.closed => Poll::Ready(Err(CLOSED.into())),
            Poll::Pending => self.alarm.wait(cx),
            Poll::Ready(frame) => Poll::Ready(Ok(frame.transpose()?)),
        }
    }

    fn next_frame(&mut self) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        poll_driven(self.answer.as_mut().expect("the answer has begun").frame())
    }

    pub fn answer_ended(&self) -> bool {
        self.answer.as_ref().is_some_and(Incoming::is_end_stream)
    }

    pub fn into_stream(self) -> Stream {
        let parts = self.driver.into_parts();
        let mut stream = parts.io.into_inner();
        (stream.unread, stream.progress) = (parts.read_buf, None);
        stream
    }
}

/// HTTP/2 may end a stream some time after its last byte, and hyper stops reading at that byte.
fn declared_length(request: &Request) -> Option<u64> {
    if request.version() != Version::HTTP_2 {
        return None;
    }
    request.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Reading a caller's body is what tells it to continue, so that waits for the server's word.
fn hold_for_continue(request: &mut Request) -> BoxFuture<'static, ()> {
    let go = Arc::new(Notify::new());
    let told = go.clone();
    hyper::ext::on_informational(request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            go.notify_one();
        }
    });
    async move { tokio::time::timeout(CONTINUE_TIMEOUT, told.notified()).await.unwrap_or_default() }
        .boxed()
}

struct Upload {
    body: Body,
    /// Of the [`declared_length`].
    left: Option<u64>,
    hold: Option<BoxFuture<'static, ()>>,
    progress: Arc<Progress>,
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(hold) = &mut self.hold {
            ready!(hold.poll_unpin(cx));
            self.hold = None;
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        if let (Some(left), Some(data)) = (&mut self.left, frame.as_ref().and_then(Frame::data_ref))
        {
            *left = left.saturating_sub(data.len() as u64);
        }
        if self.body.is_end_stream() || self.left == Some(0) {
            self.progress.end_body();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
