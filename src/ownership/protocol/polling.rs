//! When to read the store. Hints make a member quick, and these reads make it correct.

use std::time::Duration;

use super::Protocol;
use super::calls::{Ask, Lane};
use super::view::Key;
use crate::clock::Moment;
use crate::store::Kind;

const KINDS: [Kind; 3] = [Kind::Shape, Kind::Session, Kind::Shard];

/// With more records than this in doubt, lists are cheaper than single reads.
const DOUBTS_READ_SINGLY: usize = 32;

#[derive(Default)]
struct Poll {
    /// The last list: its call, and when it was sent.
    asked: Option<(u64, Moment)>,
    /// When the last list that was answered had been sent.
    fresh_from: Option<Moment>,
    hurried: bool,
}

#[derive(Default)]
pub struct Polls([Poll; KINDS.len()]);

impl Polls {
    fn of(&mut self, kind: Kind) -> &mut Poll {
        &mut self.0[kind as usize]
    }

    pub fn hurry(&mut self, kind: Kind) {
        self.of(kind).hurried = true;
    }

    pub fn answered(&mut self, kind: Kind, sent: Moment) {
        self.of(kind).fresh_from = Some(sent);
    }

    pub fn fresh_from(&self, kind: Kind) -> Option<Moment> {
        self.0[kind as usize].fresh_from
    }
}

impl Protocol {
    /// Reads the sessions and the shards again soon.
    pub fn refresh(&mut self) {
        self.polls.hurry(Kind::Session);
        self.polls.hurry(Kind::Shard);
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

    fn next_poll(&self, kind: Kind, last: Moment) -> Moment {
        let settings = &self.settings;
        match kind {
            Kind::Session => last + settings.renew,
            Kind::Shard => {
                // However many there are, all members together read under 10,000 records a second.
                let members = self.view.sessions.len() as u64 + 50;
                let at_rest = last + settings.renew.max(settings.per_shard(100 * members));
                // While hints keep coming, a member that waits has no need to ask.
                let waiting = self.spreads.iter().filter_map(|spread| spread.unsettled_since).min();
                let quiet = waiting.map(|since| since.max(last).max(self.view.last_shard_news));
                quiet.map_or(at_rest, |since| at_rest.min(since + settings.eager_poll()))
            }
            _ => last + settings.renew * 30,
        }
    }
}
