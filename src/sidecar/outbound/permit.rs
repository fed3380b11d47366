//! The one thing that lets a stamped request go to a resource. Only a live tenure can give it.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;

use crate::clock::Moment;
use crate::http::{Code, Outcome, Pass, Refusal};
use crate::ownership::{Reason, Tenure};
use crate::sidecar::work::{Invocation, ProcessPass};

pub enum Permit {
    Process(ProcessPass),
    /// `patience` is `None` for a read.
    Context {
        invocation: Arc<Invocation>,
        patience: Option<Duration>,
    },
    /// A read with no context, stamped so that it cannot overtake the old owner's last write.
    Read(Arc<Tenure>),
}

impl Permit {
    pub fn tenure(&self) -> &Tenure {
        match self {
            Self::Process(pass) => pass.tenure(),
            Self::Context { invocation, .. } => &invocation.tenure,
            Self::Read(tenure) => tenure,
        }
    }

    pub fn tenant(&self) -> Option<&HeaderValue> {
        match self {
            Self::Context { invocation, .. } => invocation.tenant.as_ref(),
            Self::Process(_) | Self::Read(_) => None,
        }
    }
}

impl Pass for Permit {
    fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Process(pass) => pass.check(),
            Self::Context { invocation, .. } => invocation.check(),
            Self::Read(tenure) => tenure.check(Moment::now()).map_err(|_| {
                Code::NotHolder
                    .because("This member lost the key's shard just now. Nothing was sent. Retry.")
            }),
        }
    }

    async fn withdrawn(&self) {
        match self {
            Self::Process(pass) => pass.withdrawn().await,
            Self::Context { invocation, .. } => invocation.ended().await,
            Self::Read(tenure) => _ = tenure.ended().await,
        }
    }

    fn patience(&self) -> Option<Duration> {
        match self {
            Self::Process(pass) => pass.patience(),
            Self::Context { patience, .. } => *patience,
            Self::Read(_) => None,
        }
    }

    fn caller_left(&self) {
        if let Self::Process(pass) = self {
            pass.caller_left();
        }
    }

    fn settle(self, outcome: Outcome) {
        match self {
            Self::Process(pass) => pass.settle(outcome),
            // The write may land at any time, so the key's next invocation must not share its fence.
            Self::Context { invocation, patience: Some(_) }
                if matches!(outcome, Outcome::Unknown | Outcome::Abandoned) =>
            {
                invocation.tenure.close(Reason::UnknownOutcome);
            }
            Self::Context { .. } | Self::Read(_) => {}
        }
    }
}
