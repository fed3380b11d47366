//! Bytes that picket does not read: WebSockets, `CONNECT` and `tcp://` resources.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, copy_bidirectional_with_sizes};
use tokio::time::timeout;

use super::{Outcome, Pass, Stream};

const BUFFER: usize = 16 * 1024;

/// The client's side of a connection, once the answer that upgrades it has been sent.
pub async fn upgraded(upgrade: OnUpgrade) -> Option<Stream> {
    Some(Stream::new(TokioIo::new(upgrade.await.ok()?)))
}

pub async fn after_upgrade(upgrade: OnUpgrade, server: Stream, pass: impl Pass) {
    match upgraded(upgrade).await {
        Some(client) => relay(client, server, pass).await,
        None => pass.settle(Outcome::Answered),
    }
}

/// Copies both ways until both sides have finished, or the pass is withdrawn.
pub async fn relay(mut client: Stream, server: Stream, pass: impl Pass) {
    let mut server = Checked { stream: server, pass: &pass };
    let finished = tokio::select! {
        copied = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER) => copied.is_ok(),
        () = pass.withdrawn() => false,
    };
    drop(client);
    let server = server.stream;
    let outcome = match pass.patience_after_cut() {
        _ if finished => Outcome::Answered,
        Some(patience) => timeout(patience, server.abandon())
            .await
            .map_or(Outcome::Unknown, |()| Outcome::Abandoned),
        None => Outcome::Unknown,
    };
    pass.settle(outcome);
}

/// Asks the pass before each write.
struct Checked<'a, P> {
    stream: Stream,
    pass: &'a P,
}

impl<P> AsyncRead for Checked<'_, P> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<P: Pass> AsyncWrite for Checked<'_, P> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.pass.check().map_err(io::Error::other)?;
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
