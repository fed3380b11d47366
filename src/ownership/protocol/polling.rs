//! When to read the store. Hints make a member quick, and these reads make it correct.

use std::time::Duration;

use super::Protocol;
use super::calls::{Ask, Lane};
use super::view::Key;
use crate::clock::Moment;
use crate::store::{Kind, Version};

const KINDS: [Kind; 3] = [Kind::Shape, Kind::Session, Kind::Shard];

/// With more records than this in doubt, lists are cheaper than single reads.
const DOUBTS_READ_SINGLY: usize = 32;

/// While its watch works, a member spaces out its long lists this many times more.
const WATCHED_SLACK: u64 = 10;

#[derive(Default)]
struct Poll {
    /// The last list: its call, and when it was sent.
    asked: Option<(u64, Moment)>,
    /// When the last list that was answered had been sent.
    fresh_from: Option<Moment>,
    hurried: bool,
    /// How much of a long interval to wait. It is random after a list out of turn, so that members
    /// who all had to read at one moment do not go on doing so.
    share: f64,
}

#[derive(Default)]
pub struct Polls {
    lists: [Poll; KINDS.len()],
    /// When the watch last brought this member's own newest renewal.
    echoed: Option<Moment>,
}

impl Polls {
    fn of(&mut self, kind: Kind) -> &mut Poll {
        &mut self.lists[kind as usize]
    }

    pub fn hurry(&mut self, kind: Kind) {
        self.of(kind).hurried = true;
    }

    pub fn answered(&mut self, kind: Kind, sent: Moment) {
        self.of(kind).fresh_from = Some(sent);
    }

    pub fn fresh_from(&self, kind: Kind) -> Option<Moment> {
        self.lists[kind as usize].fresh_from
    }
}

impl Protocol {
    /// Reads the sessions and the shards again soon.
    pub fn refresh(&mut self) {
        self.polls.hurry(Kind::Session);
        self.polls.hurry(Kind::Shard);
    }

    pub(super) fn note_echo(&mut self, now: Moment, key: Key, version: Version) {
        let id = self.own.id;
        if key == Key::Session(id) && self.view.sessions[&id].seen.version == version {
            self.polls.echoed = Some(now);
        }
    }

    /// One that is silent, or lags by a renewal, does not.
    fn watch_works(&mut self) -> bool {
        self.polls.echoed.is_some_and(|at| !self.time.reached(at + self.settings.renew * 5 / 4))
    }

    pub(super) fn poll(&mut self) {
        if std::mem::take(&mut self.view.alerted) {
            self.polls.hurry(Kind::Shard);
        }
        self.settle_doubts();
        for kind in KINDS {
            let poll = self.polls.of(kind);
            let hurried = poll.hurried;
            let due = match poll.asked {
                Some((call, _)) if self.calls.is_pending(call) => continue,
                Some((_, sent)) if hurried => sent + self.shortest_gap(kind),
                Some((_, sent)) => self.next_poll(kind, sent),
                None => self.time.now,
            };
            if self.time.reached(due) && self.calls.has_room(Lane::Read, &mut self.time) {
                let asked = Some((self.send(Lane::Read, Ask::List(kind)), self.time.now));
                let poll = self.polls.of(kind);
                poll.share = if hurried || poll.asked.is_none() { self.random.f64() } else { 1.0 };
                (poll.asked, poll.hurried) = (asked, false);
            }
        }
    }

    fn settle_doubts(&mut self) {
        let doubts: Vec<_> = self.view.doubts.iter().map(|(key, from)| (*key, *from)).collect();
        for &(key, from) in &doubts {
            let own = key == Key::Session(self.own.id);
            let lane = if own { Lane::Session } else { Lane::Read };
            if !own && doubts.len() > DOUBTS_READ_SINGLY {
                let poll = self.polls.of(key.kind());
                poll.hurried |= poll.asked.is_none_or(|(call, _)| call < from);
            } else if !self.calls.concern(key) && self.calls.has_room(lane, &mut self.time) {
                self.send(lane, Ask::Get(key));
            }
        }
    }

    fn shortest_gap(&self, kind: Kind) -> Duration {
        let size = if kind == Kind::Shard { self.settings.per_shard(20) } else { Duration::ZERO };
        Duration::from_millis(5) + size
    }

    fn next_poll(&mut self, kind: Kind, last: Moment) -> Moment {
        let watched = self.watch_works();
        let slack = if watched { WATCHED_SLACK } else { 1 };
        let (settings, share) = (&self.settings, self.polls.of(kind).share);
        let spaced = |interval: Duration| last + settings.renew.max(interval.mul_f64(share));
        let members = self.view.sessions.len() as u64;
        // At this pace a record, all members together read under 10,000 a second, or 1,000.
        let micros = 100 * slack * (members + 50);
        match kind {
            Kind::Session if watched => spaced(Duration::from_micros(micros * members)),
            Kind::Session => last + settings.renew,
            Kind::Shard => {
                let at_rest = spaced(settings.per_shard(micros));
                // While hints keep coming, a member that waits has no need to ask.
                let waiting = self.spreads.iter().filter_map(|spread| spread.unsettled_since).min();
                let quiet = waiting.map(|since| since.max(last).max(self.view.last_shard_news));
                quiet.map_or(at_rest, |since| at_rest.min(since + settings.eager_poll(slack)))
            }
            _ => last + settings.renew * 30,
        }
    }
}
