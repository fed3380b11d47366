//! One record as this member last saw it, and the rule for news that arrives out of order.

use crate::clock::Moment;
use crate::store::{Record, Version};

/// Where news of a record came from.
#[derive(Clone, Copy)]
pub struct Source {
    /// The call that brought it, or `None` for a hint.
    pub read: Option<u64>,
    /// The id of the next call to be sent.
    pub learned: u64,
    pub now: Moment,
}

#[derive(Clone, Default)]
pub enum State<T> {
    #[default]
    Unread,
    Absent,
    Unreadable,
    Present(T),
}

#[derive(Clone)]
pub struct Seen<T> {
    pub state: State<T>,
    /// Of the last record seen, even if it is absent now. 0 if there never was one.
    pub version: Version,
    /// When this member learned of the state. The store's change was no later.
    pub since: Moment,
    learned: u64,
    /// Tells apart two writes to which a restored store gave one version.
    digest: u32,
}

impl<T> Seen<T> {
    /// Only a read sent from `learned` on can show that the record is absent.
    pub fn unread(learned: u64) -> Self {
        Self { state: State::Unread, version: 0, since: Moment::default(), learned, digest: 0 }
    }

    pub fn present(&self) -> Option<&T> {
        match &self.state {
            State::Present(body) => Some(body),
            _ => None,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.state, State::Absent)
    }

    /// What a swap must expect.
    pub fn expected(&self) -> Option<Version> {
        matches!(self.state, State::Present(_) | State::Unreadable).then_some(self.version)
    }

    /// Whether this is news. If so, the caller sets `state`.
    ///
    /// A read that was sent after the last news is believed whatever it says, which is how a
    /// deletion or a restore shows. Anything else may be old, and counts only with a higher version.
    pub fn accept(&mut self, record: Option<&Record>, source: Source) -> bool {
        let fresh = source.read.is_some_and(|read| read >= self.learned);
        match record {
            Some(record) => {
                let digest = xxhash_rust::xxh64::xxh64(record.value.as_bytes(), 0) as u32;
                let same = self.expected() == Some(record.version) && self.digest == digest;
                if same || !fresh && record.version <= self.version {
                    return false;
                }
                (self.version, self.digest) = (record.version, digest);
            }
            None if fresh && !self.is_absent() => {}
            None => return false,
        }
        (self.since, self.learned) = (source.now, source.learned);
        true
    }
}
