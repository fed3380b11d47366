//! Telling an HTTP/1 client that has hung up from one that has only finished sending.
//!
//! Both send the same FIN, but one that has gone meets the next byte with a reset. Every answer
//! begins with the same bytes, so those are sent ahead, one by one, until a write fails.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::{HEADER_TIMEOUT, Stream};

const PROBES: &[u8; 7] = b"HTTP/1.";
/// Before each probe. On one host the reset is there at once.
const PAUSES_MS: [u64; 7] = [0, 0, 5, 50, 500, 5_000, 20_000];
/// An answer that has begun leaves nothing to probe with, so there a FIN and a silence must do.
const SILENCE: Duration = Duration::from_secs(1);

/// How far a connection's current request has got. By default its client is not watched.
#[derive(Default)]
pub(super) struct Phase(AtomicU8);

/// A request that still holds one has not been passed on, and its client is not probed. A client
/// may send and leave, and expect the request to arrive.
pub(super) type Unsent = Weak<Phase>;

impl Phase {
    const UNWATCHED: u8 = 0;
    const ASKED: u8 = 1;
    const ANSWERING: u8 = 2;

    pub fn asked(self: &Arc<Self>) -> Unsent {
        self.0.store(Self::ASKED, Relaxed);
        Arc::downgrade(self)
    }

    /// A tunnel passes a FIN on like any other news.
    pub fn answering(&self, is_tunnel: bool) {
        self.0.store(if is_tunnel { Self::UNWATCHED } else { Self::ANSWERING }, Relaxed);
    }
}

/// A client's bytes. A flush fails once the client is found to have gone.
pub(super) struct Caller {
    pub stream: Stream,
    phase: Arc<Phase>,
    /// hyper is waiting for bytes, and so would see a FIN itself.
    is_read: bool,
    /// Read in search of a FIN.
    ahead: Option<u8>,
    /// Exists from the FIN on.
    timer: Option<Pin<Box<Sleep>>>,
    /// How much of the next answer has been sent.
    probed: usize,
    silence: Duration,
    wrote: bool,
}

impl Caller {
    pub fn new(stream: Stream, phase: Arc<Phase>) -> Self {
        Self {
            stream,
            phase,
            is_read: false,
            ahead: None,
            timer: None,
            probed: 0,
            silence: SILENCE,
            wrote: false,
        }
    }

    /// Ready only with an error.
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let phase = self.phase.0.load(Relaxed);
        if phase == Phase::UNWATCHED || phase == Phase::ASKED && Arc::weak_count(&self.phase) > 0 {
            return Poll::Pending;
        }
        if self.timer.is_none() {
            ready!(self.poll_fin(cx))?;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(SILENCE)));
        if phase == Phase::ANSWERING {
            if std::mem::take(&mut self.wrote) {
                timer.as_mut().reset(Instant::now() + self.silence);
            }
            return timer.as_mut().poll(cx).map(|()| Err(ErrorKind::BrokenPipe.into()));
        }
        // A client that outlasts the probes is most likely there.
        self.silence = HEADER_TIMEOUT;
        while let Some(probe) = PROBES.get(self.probed) {
            if PAUSES_MS[self.probed] > 0 {
                ready!(timer.as_mut().poll(cx));
            }
            ready!(Pin::new(&mut self.stream).poll_write(cx, &[*probe]))?;
            self.probed += 1;
            let pause = PAUSES_MS.get(self.probed).copied().unwrap_or_default();
            timer.as_mut().reset(Instant::now() + Duration::from_millis(pause));
        }
        Poll::Pending
    }

    fn poll_fin(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_read || self.ahead.is_some() {
            return Poll::Pending;
        }
        let mut byte = [0];
        let mut buffer = ReadBuf::new(&mut byte);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
        self.ahead = buffer.filled().first().copied();
        if self.ahead.is_some() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    /// How many of the next `length` bytes have gone already, as probes.
    fn sent_ahead(&mut self, length: usize) -> Option<usize> {
        self.wrote = true;
        let sent = self.probed.min(length);
        self.probed -= sent;
        (sent > 0).then_some(sent)
    }
}

impl AsyncRead for Caller {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let ahead = self.ahead.take_if(|_| buffer.remaining() > 0);
        buffer.put_slice(ahead.as_slice());
        let read = match Pin::new(&mut self.stream).poll_read(cx, buffer) {
            Poll::Pending if ahead.is_some() => Poll::Ready(Ok(())),
            read => read,
        };
        self.is_read = read.is_pending();
        read
    }
}

impl AsyncWrite for Caller {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.sent_ahead(data.len()) {
            Some(sent) => Poll::Ready(Ok(sent)),
            None => Pin::new(&mut self.stream).poll_write(cx, data),
        }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.sent_ahead(data.iter().map(|slice| slice.len()).sum()) {
            Some(sent) => Poll::Ready(Ok(sent)),
            None => Pin::new(&mut self.stream).poll_write_vectored(cx, data),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper flushes each time that it is polled, and only with nothing left in its own buffer.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        match self.poll_gone(cx) {
            Poll::Pending => Poll::Ready(Ok(())),
            gone => gone,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
