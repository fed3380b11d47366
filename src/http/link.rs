//! One request's use of a connection, in either version of HTTP.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::response::Parts;
use http_body::Frame;
use parking_lot::Mutex;

use super::upstream::Pool;
use super::{BodyError, Outcome, Request, Stream, http1, http2};

/// Nothing is sent except while a link is being polled, so whoever polls it controls every byte.
pub struct Link {
    pub(super) wire: Wire,
    pub(super) pool: Arc<Mutex<Pool>>,
}

pub(super) enum Wire {
    One(Box<http1::Connection>),
    Two(Box<http2::Stream>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sent {
    Nothing,
    Part,
    Whole,
}

macro_rules! either {
    ($wire:expr, $it:ident => $call:expr) => {
        match $wire {
            Wire::One($it) => $call,
            Wire::Two($it) => $call,
        }
    };
}

impl Link {
    pub(super) fn begin(&mut self, request: Request) {
        either!(&mut self.wire, it => it.begin(request));
    }

    pub(super) fn sent(&self) -> Sent {
        either!(&self.wire, it => it.sent())
    }

    /// Sends what can be sent. Ready once the request is whole, or can get no further.
    pub(super) fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        either!(&mut self.wire, it => it.poll_upload(cx))
    }

    pub(super) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Parts, BodyError>> {
        either!(&mut self.wire, it => it.poll_head(cx))
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        either!(&mut self.wire, it => it.poll_frame(cx))
    }

    pub(super) fn answer_ended(&self) -> bool {
        either!(&self.wire, it => it.answer_ended())
    }

    /// After a finished exchange, keeps the connection for the next.
    pub(super) fn recycle(self) {
        if let Wire::One(mut connection) = self.wire
            && connection.finish()
        {
            Pool::give_back(&self.pool, connection);
        }
    }

    /// Breaks the exchange off, so that the server cannot take it for complete.
    pub(super) async fn abandon(self) -> Outcome {
        match self.wire {
            Wire::One(connection) => {
                connection.into_stream().abandon().await;
                Outcome::Abandoned
            }
            Wire::Two(stream) => stream.reset(),
        }
    }

    /// The connection itself, after `101 Switching Protocols`.
    pub(super) fn into_stream(self) -> Option<Stream> {
        match self.wire {
            Wire::One(connection) => Some(connection.into_stream()),
            Wire::Two(_) => None,
        }
    }
}
