//! A connection's bytes, whether they come over TCP, TLS or a tunnel.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;

use super::HEADER_TIMEOUT;
use super::port::Counted;

/// How long a peer that has been told goodbye may go on sending.
const LINGER: Duration = Duration::from_secs(2);
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Up to this size a copy and `send` cost less than `writev`, which goes through the file layer.
const SMALL_WRITE: usize = 2048;

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Stream {
    io: Box<dyn Io>,
    /// Read already, and given to the next reader first.
    pub(super) unread: Bytes,
    pub(super) progress: Option<Arc<Progress>>,
    /// Kept with the bytes, because an upgraded connection outlives the task that served it.
    pub(super) counted: Option<Counted>,
}

/// What a client's first bytes say that it speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greeting {
    Http1,
    Http2,
    Tls,
    Other,
}

/// How much of the current request the kernel has taken. hyper's own buffer does not count.
#[derive(Default)]
pub(super) struct Progress(AtomicU8);

impl Progress {
    const WROTE: u8 = 1;
    const BODY_ENDED: u8 = 2;
    const FLUSHED: u8 = 4;

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn end_body(&self) {
        self.set(Self::BODY_ENDED);
    }

    pub fn has_begun(&self) -> bool {
        self.has(Self::WROTE)
    }

    pub fn is_whole(&self) -> bool {
        self.has(Self::FLUSHED)
    }

    /// One task drives a connection, so a load and a store cannot lose a bit.
    fn set(&self, bit: u8) {
        self.0.store(self.0.load(Relaxed) | bit, Relaxed);
    }

    fn has(&self, bits: u8) -> bool {
        self.0.load(Relaxed) & bits == bits
    }
}

impl Stream {
    pub fn new(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        Self { io: Box::new(io), unread: Bytes::new(), progress: None, counted: None }
    }

    /// Looks at the first bytes without using them up. Safe to cancel, and to repeat.
    pub async fn greeting(&mut self) -> io::Result<Greeting> {
        loop {
            if let Some(greeting) = Greeting::of(&self.unread) {
                return Ok(greeting);
            }
            let mut buffer = BytesMut::with_capacity(self.unread.len() + 1024);
            buffer.extend_from_slice(&self.unread);
            if self.io.read_buf(&mut buffer).await? == 0 {
                return Ok(Greeting::Other);
            }
            self.unread = buffer.freeze();
        }
    }

    /// `None` if the client goes, or says nothing for as long as a request's headers may take.
    pub async fn greeting_in_time(&mut self) -> Option<Greeting> {
        timeout(HEADER_TIMEOUT, self.greeting()).await.ok()?.ok()
    }

    /// Resolves when a server sends or closes unasked. What it sent is kept for the next reader.
    pub async fn speaks_first(&mut self) {
        if let Ok(byte) = self.io.read_u8().await {
            self.unread = vec![byte].into();
        }
    }

    /// Closes without a reset, which could destroy what the peer has not read yet.
    pub async fn linger(mut self) {
        let drain = async {
            self.shutdown().await?;
            tokio::io::copy(&mut self, &mut tokio::io::sink()).await
        };
        // However it ends, the connection is finished.
        let _ = timeout(LINGER, drain).await;
    }

    /// Tells the server that no more is coming, and waits until it shows that it has noticed.
    pub(super) async fn abandon(mut self) {
        if self.shutdown().await.is_ok() && self.read_u8().await.is_ok() {
            self.linger().await;
        }
    }

    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match (&written, &self.progress) {
            (Poll::Ready(Ok(1..)), Some(progress)) => progress.set(Progress::WROTE),
            // A server may answer early and close. The read that the reset wakes finds the answer,
            // or else the end.
            (Poll::Ready(Err(error)), Some(_))
                if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
            {
                return Poll::Pending;
            }
            _ => {}
        }
        written
    }
}

impl Greeting {
    /// `None` while the bytes could still be any of several.
    fn of(bytes: &[u8]) -> Option<Self> {
        let method = bytes
            .iter()
            .take_while(|byte| byte.is_ascii_uppercase() || b"-_".contains(byte))
            .count();
        Some(match bytes.split_at(method) {
            ([], [0x16, ..]) => Self::Tls,
            _ if bytes.starts_with(HTTP2_PREFACE) => Self::Http2,
            // hyper would wait for the rest without a time-out.
            _ if HTTP2_PREFACE.starts_with(bytes) => return None,
            _ if method >= 32 => Self::Other,
            (_, [] | [b' ']) => return None,
            (b"CONNECT", [b' ', ..]) | ([_, ..], [b' ', b'/' | b'*' | b'h', ..]) => Self::Http1,
            _ => Self::Other,
        })
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.io).poll_read(cx, buffer);
        }
        let mut unread = std::mem::take(&mut self.unread);
        let taken = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread[..taken]);
        if taken < unread.len() {
            unread.advance(taken);
            self.unread = unread;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(cx, data);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if data.iter().map(|slice| slice.len()).sum::<usize>() <= SMALL_WRITE {
            let mut space = [MaybeUninit::uninit(); SMALL_WRITE];
            let mut joined = ReadBuf::uninit(&mut space);
            data.iter().for_each(|slice| joined.put_slice(slice));
            return self.poll_write(cx, joined.filled());
        }
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, data);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        if let Some(progress) =
            self.progress.as_ref().filter(|it| it.has(Progress::WROTE | Progress::BODY_ENDED))
        {
            progress.set(Progress::FLUSHED);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
