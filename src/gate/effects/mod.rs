//! `Picket-Effect`: a write that runs once, however often it is sent.

mod answer;
mod identity;
mod journal;

use std::path::Path;
use std::sync::Arc;

use dashmap::{DashMap, Entry};
use prometheus::IntCounter;
use tokio::sync::watch;

use self::answer::Answer;
use self::identity::{Hash, Identity};
use self::journal::{Found, Journal};
use super::handler::Gate;
use super::shard::Ticket;
use super::stamp::Stamp;
use crate::config::{EffectLimits, Resource};
use crate::http::{Code, Refusal, Request, Response, headers};
use crate::metrics;
use crate::request::read_body;

pub struct Effects {
    journal: Journal,
    limits: EffectLimits,
    /// The digest of each attempt that is under way, and a channel that closes at its end.
    running: DashMap<Hash, (Hash, watch::Receiver<()>)>,
    replayed: IntCounter,
}

/// The one attempt at an id that may touch its record.
struct Attempt {
    gate: Arc<Gate>,
    identity: Identity,
    _running: watch::Sender<()>,
}

impl Effects {
    pub fn open(path: &Path, resource: &Resource) -> anyhow::Result<Self> {
        Ok(Self {
            journal: Journal::open(path, resource.effects)?,
            limits: resource.effects,
            running: DashMap::new(),
            replayed: metrics::GATE_REPLAYED.with_label_values(&[&resource.name]),
        })
    }

    /// Resolves once the attempts that are under way have been recorded.
    pub async fn settled(&self) {
        let running: Vec<_> = self.running.iter().map(|it| it.1.clone()).collect();
        for attempt in running {
            ended(attempt).await;
        }
    }

    /// Whether any id may still be remembered.
    pub async fn any_kept(&self) -> bool {
        self.journal.any_kept().await.unwrap_or(true)
    }
}

async fn ended(mut attempt: watch::Receiver<()>) {
    while attempt.changed().await.is_ok() {}
}

pub async fn run_once(
    gate: &Arc<Gate>,
    stamp: Stamp,
    mut request: Request,
) -> Result<Response, Refusal> {
    let id = identity::id(&request, &stamp)?;
    // The write is counted only once its body is here, so that a frozen sender holds nobody up.
    gate.admit(&stamp, false).await?;
    let body = read_body(&mut request).await?;
    let identity = Identity { id, digest: identity::digest(&gate.resource, &request, &body) };
    let attempt = loop {
        let other = match gate.effects.running.entry(id) {
            Entry::Occupied(other) if other.get().0 != identity.digest => return Err(mismatch()),
            Entry::Occupied(other) => other.get().1.clone(),
            Entry::Vacant(place) => {
                let (running, watched) = watch::channel(());
                place.insert((identity.digest, watched));
                break Attempt { gate: gate.clone(), identity, _running: running };
            }
        };
        gate.shard(&stamp).queue(ended(other)).await?;
    };
    let ticket = gate.admit(&stamp, true).await?;
    // A task of its own, so that the answer is recorded even if the caller goes.
    let attempt = tokio::spawn(attempt.run(request, ticket));
    attempt.await.unwrap_or_else(|_| Err(lost("the gate failed while it ran")))
}

impl Attempt {
    async fn run(self, request: Request, ticket: Ticket) -> Result<Response, Refusal> {
        let Gate { effects, upstream, passed, .. } = &*self.gate;
        let found = effects.journal.begin(self.identity).await.map_err(|_| {
            Code::Unreachable.because(
                "The gate cannot record this effect on its disk; its log says why. The request was not sent.",
            )
        })?;
        match found {
            Found::Nothing => passed.inc(),
            Found::Answer(answer) => {
                effects.replayed.inc();
                return Ok(answer.replay());
            }
            Found::OtherDigest => return Err(mismatch()),
            Found::Start => return Err(lost("no answer to it was recorded")),
            Found::Status(status) => {
                return Err(lost(&format!(
                    "its answer, with status {status}, was over effects.max_answer or effects.max_disk"
                )));
            }
            Found::NoRoom => {
                return Err(Code::Overloaded.because(
                    "The gate's record of effects is full. The request was not sent. Retry when ids have \
                     expired, raise effects.max_disk, or lower effects.keep.",
                ));
            }
        }
        // The journal logs its failures. They leave a start behind, which never runs again.
        match upstream.forward(request, ticket).await {
            Ok(response) => self.record(response).await,
            Err(refusal) if refusal.code == Code::OutcomeUnknown => Err(refusal),
            Err(not_sent) => {
                let _ = effects.journal.forget(self.identity).await;
                Err(not_sent)
            }
        }
    }

    async fn record(&self, mut response: Response) -> Result<Response, Refusal> {
        let Effects { journal, limits, .. } = &self.gate.effects;
        let mut answer = None;
        if !headers::has_type(response.headers(), "text/event-stream") {
            answer = match response.body_mut().buffer(limits.max_answer_bytes as usize).await {
                Ok(body) => Some(Answer::of(&response, body)),
                Err(refusal) if refusal.code == Code::TooLarge => None,
                Err(_) => return Err(lost("its answer broke off")),
            };
        }
        let _ = journal.finish(self.identity, response.status().as_u16(), answer).await;
        Ok(response)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.gate.effects.running.remove(&self.identity.id);
    }
}

fn mismatch() -> Refusal {
    Code::EffectMismatch.because(
        "This Picket-Effect id belongs to another request. This one was not sent. \
         Repeat the first one exactly, or give this one an id of its own.",
    )
}

fn lost(cause: &str) -> Refusal {
    Code::OutcomeUnknown.because(format!(
        "The write with this Picket-Effect id was started, and {cause}. It may have been applied, and \
         will not run again under this id. Look at the resource before you send it with a new one."
    ))
}
