//! The lease protocol, as a state machine that does no I/O and reads no clock. docs/protocol.md
//! describes it.
//!
//! Answers and hints only update the [`View`]. Each [`Protocol::step`] then compares the view with
//! what this member wants and asks for the calls that close the gap, so a lost, late or repeated
//! answer needs no handling of its own.

mod calls;
mod holds;
mod plan;
mod polling;
mod publish;
mod seen;
mod session;
mod settings;
mod spread;
mod upkeep;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use calls::{Call, Reply, Request};
pub use settings::Settings;

use self::calls::{Ask, Calls, Lane};
use self::holds::Hold;
use self::polling::Polls;
use self::seen::Source;
use self::session::Own;
use self::spread::Spread;
use self::view::{Key, View};
use super::{Peer, Placement, Reason, Session, Stance, Tenure};
use crate::clock::Moment;
use crate::store::{Change, Swap};

const NO_ANSWER: &str = "the store did not answer in time: check that it runs and can be reached, \
                         or raise store.ttl if it is merely slow";

/// What the protocol asks of its driver, or tells it. The order matters.
#[derive(Clone, Debug)]
pub enum Output {
    Call(Call),
    /// Where a shard is, while this member does not hold it.
    Placed {
        lease: usize,
        shard: u32,
        placement: Placement,
    },
    /// Step again whenever this tenure closes, drains or ends.
    Gained {
        lease: usize,
        tenure: Arc<Tenure>,
    },
    /// `drain` is how long a graceful handoff waited for live work.
    Lost {
        lease: usize,
        tenure: Arc<Tenure>,
        reason: Reason,
        drain: Option<Duration>,
    },
    Renewed {
        session: Session,
        took: Duration,
    },
    RenewalFailed,
    SessionEnded(Reason),
    Members(Vec<Arc<Peer>>),
    Problem(Option<String>),
    /// This member must not run. The protocol stops by itself.
    Fatal(String),
    /// Nothing more will happen.
    Stopped,
}

pub struct Protocol {
    settings: Arc<Settings>,
    random: fastrand::Rng,
    time: Time,
    stances: Vec<Stance>,
    stances_since: Vec<Moment>,
    view: View,
    calls: Calls,
    polls: Polls,
    own: Own,
    spreads: Vec<Spread>,
    /// By lease and shard.
    holds: BTreeMap<(usize, u32), Hold>,
    phase: Phase,
    problem: Option<String>,
    outputs: Vec<Output>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// `progress` is the last moment at which stopping was seen to be getting somewhere.
    Stopping {
        progress: Moment,
    },
    Stopped,
}

/// The time of one step, and the earliest later time that the step asked about.
#[derive(Default)]
struct Time {
    now: Moment,
    unix_ms: u64,
    wake: Moment,
}

impl Time {
    /// Whether `at` has come. If not, there will be a step when it does.
    fn reached(&mut self, at: Moment) -> bool {
        if at > self.now {
            self.wake = self.wake.min(at);
        }
        at <= self.now
    }
}

impl Protocol {
    /// Session ids and jitter come from `seed`.
    pub fn new(settings: Settings, seed: u64) -> Self {
        let settings = Arc::new(settings);
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            time: Time::default(),
            stances: vec![Stance::Withdraw(Reason::AppUnhealthy); settings.leases.len()],
            stances_since: vec![Moment::default(); settings.leases.len()],
            view: View::new(settings.clone()),
            calls: Calls::default(),
            polls: Polls::default(),
            own: Own::new(&mut random),
            spreads: settings.leases.iter().map(|_| Spread::default()).collect(),
            holds: BTreeMap::new(),
            phase: Phase::Running,
            problem: None,
            outputs: Vec::new(),
            settings,
            random,
        }
    }

    /// Does all that is due, and returns when to step again at the latest. Step after every other
    /// method too, and whenever a stance changes. `unix_ms` is only written down for people.
    pub fn step(
        &mut self,
        now: Moment,
        unix_ms: u64,
        stance: impl Fn(usize) -> Stance,
    ) -> (Moment, Vec<Output>) {
        self.time = Time { now, unix_ms, wake: now + self.settings.ttl };
        if self.phase != Phase::Stopped {
            while let Some(call) = self.calls.overdue(&mut self.time) {
                self.answer(now, call, Err(NO_ANSWER.into()));
            }
            self.check_shapes();
            self.take_stances(stance);
            self.keep_session();
            self.bury_sessions();
            self.plan_spreads();
            self.tend_holds();
            self.poll();
            self.publish();
            self.finish_stopping();
        }
        (self.time.wake, std::mem::take(&mut self.outputs))
    }

    /// Takes the answer to a [`Call`]. One that comes after its time-out, or twice, is ignored.
    pub fn answer(&mut self, now: Moment, call: u64, answer: Result<Reply, String>) {
        let Some(pending) = self.calls.finish(call) else { return };
        let reply = match answer {
            Ok(reply) => reply,
            Err(problem) => return self.call_failed(now, pending.lane, pending.ask, problem),
        };
        self.calls.succeeded(pending.lane);
        let source = Source { read: Some(call), learned: self.calls.next_id(), now };
        match (pending.ask, reply) {
            (Ask::Get(key), Reply::Record(record)) => {
                self.view.observe(key, record.as_ref(), source);
            }
            (Ask::List(kind), Reply::Records(records)) => {
                self.view.observe_all(kind, &records, source);
                self.polls.answered(kind, pending.sent);
            }
            (Ask::Swap { key, value, .. }, Reply::Swapped(Swap::Done(version))) => {
                let record = crate::store::Record { name: self.settings.name(key), version, value };
                self.view.observe(key, Some(&record), source);
                if let Key::Shard(lease, shard) = key {
                    self.shard_written((lease, shard), call, version);
                    self.note_progress(now);
                }
            }
            (Ask::Swap { key, .. } | Ask::Delete { key, .. }, _) => {
                self.view.doubt(key, source.learned);
            }
            (Ask::Raise { lease, shard, .. }, _) => self.mark_raised((lease, shard), call),
            (ask, reply) => unreachable!("{reply:?} does not answer {ask:?}"),
        }
    }

    fn call_failed(&mut self, now: Moment, lane: Lane, ask: Ask, problem: String) {
        self.calls.failed(lane, problem, now, &self.settings, &mut self.random);
        match ask {
            // The next attempt is the quickest way to learn whether this one landed.
            _ if lane == Lane::Session => self.outputs.push(Output::RenewalFailed),
            Ask::Swap { key, .. } | Ask::Delete { key, .. } => {
                self.view.doubt(key, self.calls.next_id());
            }
            Ask::List(kind) => self.polls.hurry(kind),
            Ask::Get(_) | Ask::Raise { .. } => {}
        }
    }

    pub fn hint(&mut self, now: Moment, change: &Change) {
        let source = Source { read: None, learned: self.calls.next_id(), now };
        match change {
            Change::Written(record) => {
                if let Some(key) = self.settings.key(&record.name) {
                    self.view.observe(key, Some(record), source);
                    self.note_echo(now, key, record.version);
                }
            }
            // It has no version, so it may be older than what is known.
            Change::Removed(name) => {
                if let Some(key) = self.settings.key(name) {
                    self.view.doubt(key, source.learned);
                }
            }
            Change::Unknown => self.refresh(),
        }
    }

    /// Hands every shard on and removes the session. [`Output::Stopped`] follows in bounded time.
    pub fn stop(&mut self, now: Moment) {
        if self.phase == Phase::Running {
            self.phase = Phase::Stopping { progress: now };
        }
    }

    /// Live or not. Nothing else that the protocol keeps grows as members come and go.
    pub fn sessions_remembered(&self) -> usize {
        self.view.sessions.len()
    }

    fn note_progress(&mut self, now: Moment) {
        if let Phase::Stopping { progress } = &mut self.phase {
            *progress = now;
        }
    }

    fn take_stances(&mut self, stance: impl Fn(usize) -> Stance) {
        for (lease, current) in self.stances.iter_mut().enumerate() {
            let wanted = match (stance(lease), self.phase) {
                (wanted @ Stance::Withdraw(_), _) | (wanted, Phase::Running) => wanted,
                _ => Stance::Withdraw(Reason::Shutdown),
            };
            if std::mem::replace(current, wanted) != wanted {
                self.stances_since[lease] = self.time.now;
                self.spreads[lease].discard();
            }
        }
    }
}
