//! This member's own session: opening it, renewing it, and knowing when it is over.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::calls::{Ask, Lane};
use super::seen::Seen;
use super::view::Key;
use super::{Output, Phase, Protocol};
use crate::clock::Moment;
use crate::ownership::records::{self, SessionId, SessionRecord};
use crate::ownership::{Deadline, Reason, Session, Stance};
use crate::store::Kind;

pub struct Own {
    pub id: SessionId,
    attempts_made: u64,
    /// Sent since the last confirmed one. Any of them may still land.
    unconfirmed: Vec<Attempt>,
    confirmed: Option<(Attempt, Arc<Deadline>)>,
    /// The record is being removed, so it is renewed no more.
    closing: bool,
}

#[derive(Clone, Copy)]
struct Attempt {
    renewal: u64,
    sent: Moment,
}

impl Own {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let id = SessionId(random.u64(..));
        Self { id, attempts_made: 0, unconfirmed: Vec::new(), confirmed: None, closing: false }
    }

    /// `None` until the session is open.
    pub fn deadline(&self) -> Option<&Arc<Deadline>> {
        self.confirmed.as_ref().map(|(_, deadline)| deadline)
    }
}

impl Protocol {
    pub(super) fn keep_session(&mut self) {
        if self.own.closing {
            return;
        }
        // The deadline comes first: an answer that is read after it revives nothing.
        if let Some(reason) = self.session_over() {
            self.end_session(reason);
        }
        self.confirm_renewal();
        if self.renewal_due() && self.may_write(Lane::Session, Key::Session(self.own.id)) {
            self.renew();
        }
    }

    fn own_record(&self) -> Option<&SessionRecord> {
        self.view.sessions.get(&self.own.id)?.seen.present().map(|(record, _)| record)
    }

    fn session_over(&mut self) -> Option<Reason> {
        if self.own_record().is_some_and(|record| record.expired) {
            return Some(Reason::Expired);
        }
        let (confirmed, deadline) = self.own.confirmed.as_ref()?;
        // The data path may have met the deadline a moment before a renewal moved it.
        if self.time.reached(deadline.get()) || self.a_tenure_expired() {
            let uncertain = !self.own.unconfirmed.is_empty();
            return Some(if uncertain { Reason::UncertainRenewal } else { Reason::Expired });
        }
        let intact = self.own_record().is_some_and(|record| record.renewal >= confirmed.renewal);
        (!intact).then_some(Reason::RecordLost)
    }

    /// The old record is left to expire as a crashed member's would, because `picket exec` needs
    /// the rest of the `ttl` to end its processes.
    fn end_session(&mut self, reason: Reason) {
        self.drop_holds(reason);
        if self.own.confirmed.is_some() {
            self.outputs.push(Output::SessionEnded(reason));
        }
        if reason == Reason::RecordLost {
            // Whatever took the record may have taken others.
            self.refresh();
        }
        self.own = Own::new(&mut self.random);
        self.spreads.iter_mut().for_each(|spread| spread.discard());
    }

    /// Seeing an attempt in the store confirms it, whether or not its own answer ever comes.
    fn confirm_renewal(&mut self) {
        let (now, lifetime) = (self.time.now, self.settings.lifetime());
        self.own.unconfirmed.retain(|attempt| attempt.sent + lifetime > now);
        let landed = self.own_record().map(|record| record.renewal);
        let mut attempts = self.own.unconfirmed.iter().copied();
        let Some(attempt) = attempts.find(|attempt| Some(attempt.renewal) == landed) else {
            return;
        };
        let until = attempt.sent + lifetime;
        let deadline = self.own.deadline().cloned().unwrap_or_else(|| {
            self.spreads.iter_mut().for_each(|spread| spread.discard());
            Arc::new(Deadline::new(until))
        });
        deadline.extend(until);
        self.time.reached(until);
        self.own.unconfirmed.retain(|later| later.renewal > attempt.renewal);
        self.own.confirmed = Some((attempt, deadline.clone()));
        let session = Session { id: self.own.id.to_string(), deadline };
        self.outputs.push(Output::Renewed { session, took: now - attempt.sent });
    }

    fn renewal_due(&mut self) -> bool {
        match (&self.own.confirmed, self.own_record()) {
            (Some((last, _)), Some(record)) => {
                let changed = !record.contends.iter().eq(self.leases_in(Stance::Contend))
                    || !record.keeps.iter().eq(self.leases_in(Stance::Keep))
                    || record.misses_records != self.misses_records();
                changed || self.time.reached(last.sent + self.settings.renew)
            }
            _ => {
                self.phase == Phase::Running
                    && self.polls.fresh_from(Kind::Session).is_some()
                    && self.polls.fresh_from(Kind::Shard).is_some()
                    && self.view.leases.iter().all(|lease| lease.shape.present().is_some())
            }
        }
    }

    fn leases_in(&self, stance: Stance) -> BTreeSet<&String> {
        let leases = self.settings.leases.iter().zip(&self.stances);
        leases.filter(|(_, its)| **its == stance).map(|(lease, _)| &lease.name).collect()
    }

    fn misses_records(&self) -> bool {
        self.spreads.iter().any(|spread| spread.misses_records)
    }

    fn renew(&mut self) {
        let seen = self.view.sessions.get(&self.own.id).map(|session| &session.seen);
        let expected = seen.and_then(Seen::expected);
        // An id gets one attempt to create its record. That one may have landed, and been expired
        // and removed unseen, and others would go on taking a second record for dead.
        if expected.is_none() {
            self.own = Own::new(&mut self.random);
        }
        self.own.attempts_made += 1;
        let renewal = self.own.attempts_made;
        self.own.unconfirmed.push(Attempt { renewal, sent: self.time.now });
        let value = records::encode(&SessionRecord {
            member: self.settings.member.clone(),
            ttl_ms: self.settings.ttl_ms(),
            renewal,
            renewed_ms: self.time.unix_ms,
            address: self.settings.address.clone(),
            token: self.settings.token.0.clone(),
            contends: self.leases_in(Stance::Contend).into_iter().cloned().collect(),
            keeps: self.leases_in(Stance::Keep).into_iter().cloned().collect(),
            misses_records: self.misses_records(),
            expired: false,
        });
        self.send(Lane::Session, Ask::Swap { key: Key::Session(self.own.id), expected, value });
    }

    /// Removes the session once no shard names it. If the store makes no headway, the session is
    /// left to expire.
    pub(super) fn finish_stopping(&mut self) {
        if self.is_serving() {
            self.note_progress(self.time.now);
        }
        let Phase::Stopping { progress } = self.phase else { return };
        let key = Key::Session(self.own.id);
        let session = self.view.sessions.get(&self.own.id);
        let version = session.and_then(|session| session.seen.expected());
        let mut done = self.time.reached(progress + self.settings.renew_within / 2);
        if self.holds.is_empty() {
            self.own.closing = true;
            match version {
                Some(expected) if self.may_write(Lane::Session, key) => {
                    self.send(Lane::Session, Ask::Delete { key, expected });
                }
                Some(_) => {}
                None => done |= !self.calls.concern(key),
            }
        }
        if done {
            self.end_session(Reason::Shutdown);
            self.phase = Phase::Stopped;
            self.outputs.push(Output::Stopped);
        }
    }
}
