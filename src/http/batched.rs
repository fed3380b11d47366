//! Fewer writes for HTTP/2. `h2` flushes after each data frame, which would cost a system call for
//! every small message.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

use super::Stream;

/// One frame of the default size: a full one is written as it is, with no copy.
const BUFFER: usize = 16 * 1024;

/// A stream that is flushed by [`Batched::flushing`] alone.
#[derive(Clone)]
pub(super) struct Batched(Arc<Mutex<BufWriter<Stream>>>);

impl Batched {
    pub fn new(stream: Stream) -> Self {
        Self(Arc::new(Mutex::new(BufWriter::with_capacity(BUFFER, stream))))
    }

    /// Runs the connection that writes to this stream, and flushes whenever it has done all it can.
    pub async fn flushing<T>(self, connection: impl Future<Output = T>) -> T {
        let mut connection = pin!(connection);
        poll_fn(|cx| {
            let polled = connection.as_mut().poll(cx);
            // The connection meets an error again at its next read or write.
            let _ = Pin::new(&mut *self.0.lock()).poll_flush(cx);
            polled
        })
        .await
    }
}

impl AsyncRead for Batched {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Batched {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, data)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
