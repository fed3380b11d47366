//! Calls to the store: their time-outs, how many run at once, and the pause after a failure.

use std::collections::BTreeMap;
use std::time::Duration;

use super::view::Key;
use super::{Output, Protocol, Settings, Time};
use crate::clock::Moment;
use crate::fence::Fence;
use crate::store::{Kind, Name, Record, Swap, Version};

const CALLS_IN_A_LANE: usize = 16;

#[derive(Clone, Debug)]
pub struct Call {
    pub id: u64,
    pub request: Request,
    /// After this long, the answer is of no more use.
    pub timeout: Duration,
    /// The session depends on it, so it must not wait behind other calls.
    pub urgent: bool,
}

#[derive(Clone, Debug)]
pub enum Request {
    Get(Name),
    List(Kind),
    Swap {
        name: Name,
        expected: Option<Version>,
        value: String,
    },
    Delete {
        name: Name,
        expected: Version,
    },
    /// Raise the shard's mark in the lease's `fence: sql` resources.
    Raise {
        lease: usize,
        shard: u32,
        fence: Fence,
    },
}

#[derive(Clone, Debug)]
pub enum Reply {
    Record(Option<Record>),
    Records(Vec<Record>),
    Swapped(Swap),
    /// For [`Request::Delete`], whatever it found, and for [`Request::Raise`].
    Finished,
}

/// A [`Request`] in the protocol's own terms.
#[derive(Debug)]
pub(super) enum Ask {
    Get(Key),
    List(Kind),
    Swap { key: Key, expected: Option<Version>, value: String },
    Delete { key: Key, expected: Version },
    Raise { lease: usize, shard: u32, fence: Fence },
}

/// Each kind of work fills up and backs off by itself, so that none holds up another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Session,
    Read,
    Shard,
    Raise,
    Upkeep,
}

pub(super) struct Pending {
    pub lane: Lane,
    pub ask: Ask,
    pub sent: Moment,
    expires: Moment,
}

#[derive(Default)]
struct LaneState {
    running: usize,
    pause: Duration,
    resume: Moment,
    /// With the moment at which it is too old to show.
    problem: Option<(String, Moment)>,
}

#[derive(Default)]
pub(super) struct Calls {
    next_id: u64,
    pending: BTreeMap<u64, Pending>,
    lanes: [LaneState; 5],
}

impl Calls {
    /// Ids rise, so they also tell whether a call was sent before or after something was learned.
    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn has_room(&self, lane: Lane, time: &mut Time) -> bool {
        let lane = &self.lanes[lane as usize];
        lane.running < CALLS_IN_A_LANE && time.reached(lane.resume)
    }

    pub fn is_pending(&self, call: u64) -> bool {
        self.pending.contains_key(&call)
    }

    pub fn concern(&self, key: Key) -> bool {
        self.pending.values().any(|pending| match pending.ask {
            Ask::Get(its) | Ask::Swap { key: its, .. } | Ask::Delete { key: its, .. } => its == key,
            Ask::List(_) | Ask::Raise { .. } => false,
        })
    }

    pub fn overdue(&self, time: &mut Time) -> Option<u64> {
        self.pending.iter().find(|(_, pending)| time.reached(pending.expires)).map(|(id, _)| *id)
    }

    pub fn finish(&mut self, call: u64) -> Option<Pending> {
        let pending = self.pending.remove(&call)?;
        self.lanes[pending.lane as usize].running -= 1;
        Some(pending)
    }

    pub fn succeeded(&mut self, lane: Lane) {
        let lane = &mut self.lanes[lane as usize];
        *lane = LaneState { running: lane.running, ..LaneState::default() };
    }

    pub fn failed(
        &mut self,
        lane: Lane,
        problem: String,
        now: Moment,
        settings: &Settings,
        random: &mut fastrand::Rng,
    ) {
        let lane = &mut self.lanes[lane as usize];
        lane.problem = Some((problem, now + settings.ttl));
        // Calls that fail together count once.
        if now >= lane.resume {
            lane.pause = (lane.pause * 2).clamp(settings.renew / 32, settings.renew / 2);
            lane.resume = now + lane.pause.mul_f64(0.5 + random.f64() / 2.0);
        }
    }

    pub fn problem(&self, time: &mut Time) -> Option<&str> {
        let mut problems = self.lanes.iter().filter_map(|lane| lane.problem.as_ref());
        problems.find(|(_, stale)| !time.reached(*stale)).map(|(problem, _)| problem.as_str())
    }
}

impl Protocol {
    /// Whether a write of this record can be sent now, on the strength of the view.
    pub(super) fn may_write(&mut self, lane: Lane, key: Key) -> bool {
        self.calls.has_room(lane, &mut self.time)
            && !self.view.doubts.contains_key(&key)
            && !self.calls.concern(key)
    }

    pub(super) fn send(&mut self, lane: Lane, ask: Ask) -> u64 {
        let settings = &self.settings;
        let timeout = match (lane, &ask) {
            // Three attempts fit before the deadline, so one silent endpoint costs nothing.
            (Lane::Session, _) if self.own.deadline().is_some() => settings.renew_within / 3,
            (_, Ask::List(Kind::Shard)) => settings.renew_within + settings.per_shard(1000),
            // It waits for the old holder's transactions.
            (_, Ask::Raise { lease, .. }) => settings.ttl + settings.leases[*lease].budget.cleanup,
            _ => settings.renew_within,
        };
        let request = match ask {
            Ask::Get(key) => Request::Get(settings.name(key)),
            Ask::List(kind) => Request::List(kind),
            Ask::Swap { key, expected, ref value } => {
                Request::Swap { name: settings.name(key), expected, value: value.clone() }
            }
            Ask::Delete { key, expected } => Request::Delete { name: settings.name(key), expected },
            Ask::Raise { lease, shard, fence } => Request::Raise { lease, shard, fence },
        };
        let (id, sent) = (self.calls.next_id, self.time.now);
        self.calls.next_id += 1;
        self.calls.lanes[lane as usize].running += 1;
        self.calls.pending.insert(id, Pending { lane, ask, sent, expires: sent + timeout });
        self.time.reached(sent + timeout);
        let urgent = lane == Lane::Session;
        self.outputs.push(Output::Call(Call { id, request, timeout, urgent }));
        id
    }
}
