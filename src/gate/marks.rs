//! What the gate knows of one shard, and what follows for a request. It does no I/O and takes the
//! time as an argument.

use std::time::Duration;

use crate::clock::Moment;
use crate::fence::Fence;
use crate::http::Outcome;
use crate::ownership::records::Newest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Stale,
    /// Only a read of the store, begun after the request came, can show that it was never granted.
    Unseen,
    /// Writes under lower fences may still land: until then, or with `None` until they end.
    Draining(Option<Moment>),
    /// The gate is stopping.
    Closed,
}

#[derive(Clone, Debug)]
pub struct Mark {
    max_request_time: Duration,
    newest: Option<Newest>,
    /// Those under the newest fence.
    current: Writes,
    older: Writes,
    closed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Writes {
    in_flight: u32,
    /// One that got no answer may land until then.
    doubt: Moment,
}

impl Writes {
    fn and(self, other: Self) -> Self {
        Self { in_flight: self.in_flight + other.in_flight, doubt: self.doubt.max(other.doubt) }
    }

    fn quiet_at(self) -> Option<Moment> {
        (self.in_flight == 0).then_some(self.doubt)
    }
}

impl Mark {
    pub fn new(max_request_time: Duration) -> Self {
        let none = Writes::default();
        Self { max_request_time, newest: None, current: none, older: none, closed: false }
    }

    /// Writes that an earlier gate sent may land until then.
    pub fn inherit(&mut self, until: Moment) {
        self.older.doubt = self.older.doubt.max(until);
    }

    /// Takes in what a read of the store found, and says whether the mark rose. It never falls.
    pub fn learn(&mut self, found: Newest) -> bool {
        let rank = |it: Newest| (it.fence, !it.granted);
        let rose = self.newest.map(rank) < Some(rank(found));
        if rose {
            self.newest = Some(found);
            self.older = self.older.and(std::mem::take(&mut self.current));
        }
        rose
    }

    /// Like [`Mark::learn`], for a watch. A hint may be older than what an earlier gate served,
    /// so it counts only after a read.
    pub fn hint(&mut self, found: Newest) -> bool {
        self.newest.is_some() && self.learn(found)
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn judge(&self, fence: Fence, now: Moment) -> Verdict {
        if self.closed {
            Verdict::Closed
        } else if self.newest.is_none_or(|newest| newest.fence < fence) {
            Verdict::Unseen
        } else if self.live() != Some(fence) {
            Verdict::Stale
        } else {
            match self.older.quiet_at() {
                Some(quiet) if quiet <= now => Verdict::Pass,
                until => Verdict::Draining(until),
            }
        }
    }

    /// Counts a write that has just been given [`Verdict::Pass`].
    pub fn begin_write(&mut self) {
        self.current.in_flight += 1;
    }

    pub fn end_write(&mut self, fence: Fence, outcome: Outcome, now: Moment) {
        let is_current = self.newest == Some(Newest { fence, granted: true });
        let writes = if is_current { &mut self.current } else { &mut self.older };
        writes.in_flight -= 1;
        if outcome == Outcome::Unknown {
            writes.doubt = writes.doubt.max(now + self.max_request_time);
        }
    }

    /// The one fence under which bytes may be sent.
    pub fn live(&self) -> Option<Fence> {
        self.newest.filter(|newest| newest.granted && !self.closed).map(|newest| newest.fence)
    }

    pub fn newest(&self) -> Option<Newest> {
        self.newest
    }

    /// From when no write sent so far can land. `None` while one is in flight.
    pub fn quiet_at(&self) -> Option<Moment> {
        self.older.and(self.current).quiet_at()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    fn fence(number: u64) -> Fence {
        Fence::new(number).unwrap()
    }

    fn grant(number: u64) -> Newest {
        Newest { fence: fence(number), granted: true }
    }

    fn marked(number: u64) -> Mark {
        let mut mark = Mark::new(Duration::from_secs(30));
        assert!(mark.learn(grant(number)));
        mark
    }

    #[test]
    fn only_the_newest_grant_passes_and_the_mark_never_falls() {
        let mut mark = marked(5);
        assert!(!mark.learn(grant(4)) && !mark.learn(grant(5)));
        let verdicts = [4, 5, 6].map(|number| mark.judge(fence(number), at(0)));
        assert_eq!(verdicts, [Verdict::Stale, Verdict::Pass, Verdict::Unseen]);
    }

    #[test]
    fn a_voided_fence_never_comes_back() {
        let mut mark = marked(5);
        assert!(mark.learn(Newest { fence: fence(5), granted: false }));
        assert!(!mark.learn(grant(5)));
        assert_eq!(mark.judge(fence(5), at(0)), Verdict::Stale);
    }

    #[test]
    fn a_hint_counts_only_after_a_read() {
        let mut mark = Mark::new(Duration::ZERO);
        assert!(!mark.hint(grant(5)));
        assert_eq!(mark.judge(fence(5), at(0)), Verdict::Unseen);
        assert!(mark.learn(grant(5)) && mark.hint(grant(6)));
    }

    #[test]
    fn a_new_fence_waits_for_the_writes_of_every_older_one() {
        let mut mark = marked(5);
        mark.begin_write();
        assert_eq!(mark.judge(fence(5), at(0)), Verdict::Pass);
        mark.learn(grant(6));
        mark.learn(grant(7));
        assert_eq!(mark.judge(fence(7), at(1000)), Verdict::Draining(None));
        mark.end_write(fence(5), Outcome::Abandoned, at(1000));
        assert_eq!(mark.judge(fence(7), at(1000)), Verdict::Pass);
    }

    #[test]
    fn an_unknown_outcome_holds_up_later_fences_alone() {
        let mut mark = marked(5);
        mark.begin_write();
        mark.end_write(fence(5), Outcome::Unknown, at(10));
        assert_eq!(mark.judge(fence(5), at(10)), Verdict::Pass);
        mark.learn(grant(6));
        assert_eq!(mark.judge(fence(6), at(39)), Verdict::Draining(Some(at(40))));
        assert_eq!(mark.judge(fence(6), at(40)), Verdict::Pass);
    }

    #[test]
    fn an_inherited_wait_is_handed_on() {
        let mut mark = marked(5);
        mark.inherit(at(30));
        assert_eq!(mark.judge(fence(5), at(0)), Verdict::Draining(Some(at(30))));
        assert_eq!(mark.quiet_at(), Some(at(30)));
    }
}
