//! What a request needs in order to be sent, and what its sender learns of it afterwards.

use std::time::Duration;

use super::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    NotSent,
    /// The server has finished its answer.
    Answered,
    /// The request was cut short, and the server has seen that it was.
    Abandoned,
    /// The server may still act on it.
    Unknown,
}

/// Leave to send one request.
pub trait Pass: Send + Sync + Sized + 'static {
    /// Asked before any byte is sent. After one error it must never pass again.
    fn check(&self) -> Result<(), Refusal>;

    /// Resolves when [`Pass::check`] begins to fail, to cut a request that is only waiting.
    fn withdrawn(&self) -> impl Future<Output = ()> + Send;

    /// How long to go on waiting for the server once the caller or the pass is gone. With `None`,
    /// as for a read, the request is dropped there and then, and may never be settled.
    fn patience(&self) -> Option<Duration> {
        None
    }

    /// How long the server has to show that it has noticed a cut.
    fn patience_after_cut(&self) -> Option<Duration> {
        self.patience()
    }

    /// The caller hung up before the answer ended.
    fn caller_left(&self) {}

    /// Called once, before the caller sees the end of the answer. A request that is dropped before
    /// it has a connection is not settled, so dropping a pass must mean [`Outcome::NotSent`].
    fn settle(self, _outcome: Outcome) {}
}

/// For traffic that picket does not protect.
pub struct Unguarded;

impl Pass for Unguarded {
    fn check(&self) -> Result<(), Refusal> {
        Ok(())
    }

    fn withdrawn(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// `None` guards nothing.
impl<P: Pass> Pass for Option<P> {
    fn check(&self) -> Result<(), Refusal> {
        self.as_ref().map_or(Ok(()), P::check)
    }

    async fn withdrawn(&self) {
        match self {
            Some(pass) => pass.withdrawn().await,
            None => std::future::pending().await,
        }
    }

    fn patience(&self) -> Option<Duration> {
        self.as_ref()?.patience()
    }

    fn patience_after_cut(&self) -> Option<Duration> {
        self.as_ref()?.patience_after_cut()
    }

    fn caller_left(&self) {
        self.iter().for_each(P::caller_left);
    }

    fn settle(self, outcome: Outcome) {
        self.into_iter().for_each(|pass| pass.settle(outcome));
    }
}
