//! Deliberate faults, put in from outside, to show that the simulation's checks can fail.

use std::cell::Cell;

use picket::ownership::protocol::{Reply, Request};
use picket::store::{Kind, Swap};

use crate::world::{LIFETIME, MemoryStore, World};

thread_local! {
    /// The one that the story on this thread has.
    pub static FLAW: Cell<Option<Flaw>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    ShardsAreSwappedBlindly,
    ExpiryIsNotWrittenDown,
    ContendersWaitHalfTheTtl,
    DeadlineCountsFromTheAnswer,
    ClockStopsWhileFrozen,
    VersionsRestartAfterDeletion,
    ReleasesAreDropped,
    HandlersShareTheNewestContext,
    AnswersDoNotEndContexts,
    KeysTakeNoTurns,
    ProcessRejoinsWithOldWork,
    HookGivesItsOwnStart,
    StateDirIsLostInARestart,
    PassIsNotAskedAfterConnecting,
    UnknownOutcomeCountsAsAnswered,
    NobodyEnforcesFences,
    GateDoesNotDrain,
    GateForgetsWritesInACrash,
}

impl Flaw {
    /// Each flaw, with a part of the violation that must catch it.
    pub const ALL: [(Self, &str); 18] = [
        (Self::ShardsAreSwappedBlindly, "both hold"),
        (Self::ExpiryIsNotWrittenDown, "both hold"),
        (Self::ContendersWaitHalfTheTtl, "both hold"),
        (Self::DeadlineCountsFromTheAnswer, "both hold"),
        (Self::ClockStopsWhileFrozen, "both hold"),
        (Self::VersionsRestartAfterDeletion, "not settled"),
        (Self::ReleasesAreDropped, "not settled"),
        (Self::HandlersShareTheNewestContext, "was laundered"),
        (Self::AnswersDoNotEndContexts, "after its invocation"),
        (Self::KeysTakeNoTurns, "update was lost"),
        (Self::ProcessRejoinsWithOldWork, "was laundered"),
        (Self::HookGivesItsOwnStart, "was laundered"),
        (Self::StateDirIsLostInARestart, "was laundered"),
        (Self::PassIsNotAskedAfterConnecting, "after its tenure"),
        (Self::UnknownOutcomeCountsAsAnswered, "update was lost"),
        (Self::NobodyEnforcesFences, "resource went back"),
        (Self::GateDoesNotDrain, "resource went back"),
        (Self::GateForgetsWritesInACrash, "resource went back"),
    ];

    pub fn is_in(self) -> bool {
        FLAW.get() == Some(self)
    }

    /// Puts in the flaws that lie in the store or the protocol. The others are met where they act.
    pub fn install(self, world: &mut World) {
        match self {
            Self::ShardsAreSwappedBlindly => world.serve = swap_shards_blindly,
            Self::ExpiryIsNotWrittenDown => {
                world.serve = |store, request| pretend(store, request, r#""expired":true"#);
            }
            Self::ReleasesAreDropped => {
                world.serve = |store, request| pretend(store, request, r#""session":null"#);
            }
            Self::ContendersWaitHalfTheTtl => world.serve = halve_the_ttl,
            Self::VersionsRestartAfterDeletion => world.serve = count_each_record_from_one,
            Self::DeadlineCountsFromTheAnswer => {
                world.after_renewal = |member, now| {
                    let session = member.session.as_ref().expect("it has just been renewed");
                    session.deadline.extend(member.clock(now) + LIFETIME);
                };
            }
            _ => {}
        }
    }
}

fn swap_shards_blindly(store: &mut MemoryStore, request: &Request) -> Reply {
    match request {
        Request::Swap { name, value, .. } if name.kind == Kind::Shard => {
            Reply::Swapped(Swap::Done(store.put(name, value)))
        }
        _ => store.apply(request),
    }
}

/// Says that writes which contain `text` were done, and drops them.
fn pretend(store: &mut MemoryStore, request: &Request, text: &str) -> Reply {
    match request {
        Request::Swap { value, .. } if value.contains(text) => {
            store.version += 1;
            Reply::Swapped(Swap::Done(store.version))
        }
        _ => store.apply(request),
    }
}

fn halve_the_ttl(store: &mut MemoryStore, request: &Request) -> Reply {
    let mut request = request.clone();
    if let Request::Swap { value, .. } = &mut request {
        *value = value.replace(r#""ttl_ms":8000"#, r#""ttl_ms":4000"#);
    }
    store.apply(&request)
}

fn count_each_record_from_one(store: &mut MemoryStore, request: &Request) -> Reply {
    if let Request::Swap { name, .. } = request {
        store.version = store.version_of(name).unwrap_or(0);
    }
    store.apply(request)
}
