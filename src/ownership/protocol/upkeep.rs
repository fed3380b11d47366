//! Chores that any member does for all: expiring and removing sessions, and storing shapes.

use super::calls::{Ask, Lane};
use super::seen::State;
use super::view::Key;
use super::{Output, Phase, Protocol};
use crate::fence::KEY_HASH;
use crate::ownership::records::{self, SessionId, SessionRecord, ShapeRecord};
use crate::store::Kind;

/// This many members try at once to expire or remove a session.
const FIRST_IN_LINE: usize = 3;

impl Protocol {
    /// Moves each session on that has stayed as it is for its own `ttl`.
    pub(super) fn bury_sessions(&mut self) {
        if !self.time.reached(self.view.first_runs_out) {
            return;
        }
        let ends = self.view.sessions.iter().map(|(id, session)| (*id, session.runs_out()));
        self.view.first_runs_out = ends.clone().map(|(_, end)| end).min().unwrap_or_default();
        let still: Vec<SessionId> = ends
            .filter(|(id, end)| *id != self.own.id && self.time.reached(*end))
            .map(|(id, _)| id)
            .collect();
        for id in still {
            self.bury(id);
        }
    }

    fn bury(&mut self, id: SessionId) {
        let key = Key::Session(id);
        let Some(session) = self.view.sessions.get_mut(&id) else { return };
        let version = session.seen.version;
        let ask = match &session.seen.state {
            // The swap fails if the holder has renewed, and makes a late renewal fail.
            State::Present((record, _)) if !session.dead => {
                let value = records::encode(&SessionRecord { expired: true, ..record.clone() });
                Ask::Swap { key, expected: Some(version), value }
            }
            State::Present(_) if session.shards == 0 => Ask::Delete { key, expected: version },
            State::Absent if !session.dead => {
                session.dead = true;
                return self.view.session_turned(id);
            }
            State::Absent if session.shards == 0 => {
                self.view.sessions.remove(&id);
                return;
            }
            _ => return,
        };
        if self.has_turn_to_bury(id) && self.may_write(Lane::Upkeep, key) {
            self.send(Lane::Upkeep, ask);
        }
    }

    /// Only one write can win. So the members whose ids come next go first, unless they have gone
    /// quiet too, and the rest give them a quarter of `renew`.
    fn has_turn_to_bury(&mut self, id: SessionId) -> bool {
        let (sessions, now) = (&self.view.sessions, self.time.now);
        let place = |other: &SessionId| other.0.wrapping_sub(id.0);
        let ahead = (sessions.range(id..).chain(sessions.range(..id)))
            .take_while(|(other, _)| place(other) < place(&self.own.id))
            .filter(|(_, it)| it.live().is_some() && now < it.seen.since + it.ttl / 2);
        ahead.take(FIRST_IN_LINE).count() < FIRST_IN_LINE
            || self.time.reached(sessions[&id].runs_out() + self.settings.renew / 4)
    }

    pub(super) fn check_shapes(&mut self) {
        for lease in 0..self.view.leases.len() {
            if self.phase != Phase::Running {
                return;
            }
            match self.shape_fault(lease) {
                Some(fault) => {
                    self.outputs.push(Output::Fatal(fault));
                    self.stop(self.time.now);
                }
                None => self.store_shape(lease),
            }
        }
    }

    fn shape_fault(&self, lease: usize) -> Option<String> {
        if let Some(error) = self.view.unreadable.get(&Key::Shape(lease)) {
            return Some(error.to_string());
        }
        let (stored, own) =
            (self.view.leases[lease].shape.present()?, &self.settings.leases[lease]);
        (stored.shards != own.shards || stored.hash != KEY_HASH).then(|| {
            format!(
                "lease {} has {} shards and the hash {:?} in the store, and {} shards and the hash \
                 {KEY_HASH:?} here: match leases.{0}.shards to the store, or stop the old members \
                 and use a new lease name",
                own.name, stored.shards, stored.hash, own.shards
            )
        })
    }

    fn store_shape(&mut self, lease: usize) {
        let view = &self.view.leases[lease];
        let mut recorded = view.shards.iter().map(|shard| shard.seen.version != 0);
        let all_granted = match &view.shape.state {
            // Shards without a shape mean that records have been deleted, so trust no absence.
            State::Absent if self.polls.fresh_from(Kind::Shard).is_some() => recorded.any(|it| it),
            State::Present(shape) if !shape.all_granted && recorded.all(|it| it) => true,
            _ => return,
        };
        let (key, expected) = (Key::Shape(lease), view.shape.expected());
        if self.may_write(Lane::Upkeep, key) {
            let shards = self.settings.leases[lease].shards;
            let value =
                records::encode(&ShapeRecord { shards, hash: KEY_HASH.into(), all_granted });
            self.send(Lane::Upkeep, Ask::Swap { key, expected, value });
        }
    }
}
