//! Members and a store in simulated time. All that happens follows from the seed.
//!
//! Whatever a test is about, the world checks each grant against the promises as it is made.

mod member;
mod network;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use member::*;
use network::Event;
use picket::config::Secret;
use picket::fence::Fence;
use picket::ownership::protocol::{Output, Reply, Request, Settings};
use picket::ownership::{Placement, Reason, Stance, Tenure};
use picket::store::Kind;
pub use store::MemoryStore;

pub struct World {
    pub now: Duration,
    pub random: fastrand::Rng,
    pub store: MemoryStore,
    pub members: Vec<Member>,
    /// The first promise that was broken.
    pub violation: Option<String>,
    pub grants: u64,
    /// Prints all that the members and the store do.
    pub trace: bool,
    /// Watches deliver in batches, this long after the first change.
    pub watch_delay: Duration,
    /// Stands between the members and the store.
    pub serve: fn(&mut MemoryStore, &Request) -> Reply,
    /// Runs after each confirmed renewal.
    pub after_renewal: fn(&Member, Duration),
    shards: u32,
    /// Each shard's newest tenure, and its member.
    newest: Vec<Option<(usize, Arc<Tenure>)>>,
    /// Shards whose record was taken away. A holder that cannot read the store never learns of it,
    /// and then only the fence keeps it out.
    tampered: BTreeSet<u32>,
    watching: BTreeSet<usize>,
    log_announced: usize,
    events: BTreeMap<(Duration, u64), (usize, Event)>,
    events_made: u64,
}

impl World {
    pub fn new(seed: u64, shards: u32) -> Self {
        Self {
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
            store: MemoryStore::default(),
            members: Vec::new(),
            violation: None,
            grants: 0,
            trace: false,
            watch_delay: Duration::from_millis(1),
            serve: MemoryStore::apply,
            after_renewal: |_, _| {},
            shards,
            newest: vec![None; shards as usize],
            tampered: BTreeSet::new(),
            watching: BTreeSet::new(),
            log_announced: 0,
            events: BTreeMap::new(),
            events_made: 0,
        }
    }

    pub fn join(&mut self) -> usize {
        self.join_with(settings(self.shards))
    }

    pub fn join_with(&mut self, settings: Settings) -> usize {
        let index = self.members.len();
        let settings = Settings { token: Secret(format!("token-{index}")), ..settings };
        self.members.push(Member::new(settings, self.random.u64(..), self.store.log.len()));
        self.poke(index);
        index
    }

    pub fn crash(&mut self, member: usize) {
        self.members[member].protocol = None;
        self.members[member].tenures.values().for_each(|tenure| {
            tenure.end(Reason::Shutdown);
        });
        self.members[member].tenures.clear();
    }

    pub fn stop(&mut self, member: usize) {
        let now = self.members[member].clock(self.now);
        self.members[member].protocol.iter_mut().for_each(|protocol| protocol.stop(now));
        self.poke(member);
    }

    pub fn freeze(&mut self, member: usize, span: Duration) {
        self.members[member].frozen_until = self.now + span;
    }

    pub fn set_stance(&mut self, member: usize, stance: Stance) {
        self.members[member].stance = stance;
        self.poke(member);
    }

    pub fn delete_shard_record(&mut self, shard: u32) {
        self.tampered.insert(shard);
        self.store.remove(&picket::ownership::records::shard_name(LEASE, shard));
    }

    /// Has the member step soon, as its driver does when a stance or a tenure changes.
    pub fn poke(&mut self, member: usize) {
        self.wake_at(member, self.now);
    }

    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|member| self.members[*member].protocol.is_some())
    }

    pub fn owner(&self, shard: u32) -> Option<(usize, Fence)> {
        let (member, _) = self.newest[shard as usize].as_ref()?;
        Some((*member, self.members[*member].usable(shard, self.now)?.fence))
    }

    /// Every shard is open for work, and no contender holds two more than another.
    pub fn is_balanced(&self) -> bool {
        let members = self.running().map(|member| &self.members[member]);
        let contenders = members.filter(|member| member.stance == Stance::Contend);
        let loads: BTreeSet<_> = contenders.map(|member| member.tenures.len()).collect();
        let open = |shard| {
            let owner = self.owner(shard).map(|(member, _)| &self.members[member]);
            owner.is_some_and(|member| !member.tenures[&shard].is_closed())
        };
        loads.last().zip(loads.first()).is_some_and(|(most, least)| most - least <= 1)
            && (0..self.shards).all(open)
    }

    pub fn sessions_stored(&self) -> usize {
        self.store.of_kind(Kind::Session).count()
    }

    pub fn violate(&mut self, what: String) {
        self.violation.get_or_insert(format!("at {:?}, {what}", self.now));
    }

    /// Runs for `span`, and panics if a promise has been broken.
    #[track_caller]
    pub fn run(&mut self, span: Duration) {
        self.advance(span);
        assert_eq!(self.violation, None);
    }

    /// How long it took until `done`, to the millisecond.
    #[track_caller]
    pub fn time_until(&mut self, done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now;
        while !done(self) {
            assert!(self.now - start < TTL * 20, "it never happened");
            self.run(Duration::from_millis(1));
        }
        self.now - start
    }

    fn step(&mut self, index: usize) {
        let member = &mut self.members[index];
        let now = member.clock(self.now);
        let Some(protocol) = &mut member.protocol else { return };
        for input in member.inbox.drain(..) {
            match input {
                Input::Answer(call, answer) => protocol.answer(now, call, answer),
                Input::Hint(change) => protocol.hint(now, &change),
            }
        }
        let (wake, outputs) = protocol.step(now, member.unix_ms, |_| member.stance);
        let span = member.true_span(wake - now).max(Duration::from_micros(1));
        self.wake_at(index, self.now + span);
        outputs.into_iter().for_each(|output| self.take(index, output));
    }

    fn take(&mut self, index: usize, output: Output) {
        if self.trace {
            println!("{:?} member {index}: {output:?}", self.now);
        }
        let member = &mut self.members[index];
        if let Some(news) = member.news.as_mut().filter(|_| !matches!(output, Output::Call(_))) {
            news.push(output.clone());
        }
        match output {
            Output::Call(call) => self.send_call(index, call),
            Output::Placed { shard, placement, .. } => {
                if !member.place(shard, &placement) || member.tenures.contains_key(&shard) {
                    self.violate(format!("member {index} went back to {placement:?}"));
                }
            }
            Output::Gained { tenure, .. } => self.check_grant(index, tenure),
            Output::Lost { tenure, reason, .. } => {
                member.losses.push(reason);
                if member.tenures.remove(&tenure.shard).is_none() || tenure.end_reason().is_none() {
                    self.violate(format!("member {index} lost a tenure that goes on"));
                }
            }
            Output::Renewed { session, .. } => {
                member.session = Some(session);
                (self.after_renewal)(member, self.now);
            }
            Output::RenewalFailed => {}
            Output::SessionEnded(_) => member.session = None,
            Output::Members(members) => member.members_known = members.len(),
            Output::Problem(problem) => member.problem = problem,
            Output::Fatal(fault) => member.fatal = Some(fault),
            Output::Stopped => member.protocol = None,
        }
    }

    fn check_grant(&mut self, index: usize, tenure: Arc<Tenure>) {
        let (shard, fence) = (tenure.shard, tenure.fence);
        let tampered = self.tampered.contains(&shard);
        let newest = &self.newest[shard as usize];
        match newest.as_ref().map(|(member, old)| (*member, old.fence)) {
            Some((_, old)) if old == fence => {
                self.violate(format!("shard {shard} was granted twice under fence {fence}"));
            }
            // Its holder has not heard of the deletion.
            Some((_, old)) if old > fence && tampered => {}
            Some((_, old)) if old > fence => {
                self.violate(format!("shard {shard} went back from fence {old} to {fence}"));
            }
            Some((other, _))
                if !tampered && self.members[other].usable(shard, self.now).is_some() =>
            {
                self.violate(format!("members {other} and {index} both hold shard {shard}"));
            }
            _ => self.newest[shard as usize] = Some((index, tenure.clone())),
        }
        let member = &mut self.members[index];
        member.place(shard, &Placement::Vacant);
        if member.tenures.insert(shard, tenure).is_some() || member.stance != Stance::Contend {
            self.violate(format!("member {index} took shard {shard} when it must not"));
        }
        self.grants += 1;
    }
}
