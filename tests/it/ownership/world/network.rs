//! The passing of time, and of messages between the members and the store.

use std::time::Duration;

use picket::ownership::protocol::{Call, Request};

use super::{Input, TTL, World};

/// One way between a member and the store.
const LATENCY: Duration = Duration::from_millis(1);

pub(super) enum Event {
    Arrive(u64, Request),
    Deliver(Input),
    Watch,
    Wake,
}

impl World {
    pub fn advance(&mut self, span: Duration) {
        let end = self.now + span;
        self.announce_changes();
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), (member, event)) = next.remove_entry();
            self.now = at;
            self.handle(member, event);
        }
        self.now = end;
    }

    fn schedule(&mut self, at: Duration, member: usize, event: Event) {
        self.events_made += 1;
        self.events.insert((at, self.events_made), (member, event));
    }

    pub(super) fn wake_at(&mut self, member: usize, at: Duration) {
        if self.members[member].wake.is_none_or(|wake| at < wake) {
            self.members[member].wake = Some(at);
            self.schedule(at, member, Event::Wake);
        }
    }

    /// Sends a message over the member's link, which may lose it or hold it up.
    fn transmit(&mut self, member: usize, delay: Duration, event: Event) {
        let link = self.members[member].link;
        let mishap = self.random.f64() < link.mishaps;
        if link.silent || mishap && self.random.bool() {
            return;
        }
        let late =
            if mishap { TTL.mul_f64(2.0 * self.random.f64().powi(3)) } else { Duration::ZERO };
        if let (true, Event::Deliver(input)) = (mishap && self.random.bool(), &event) {
            self.schedule(self.now + delay, member, Event::Deliver(input.clone()));
        }
        self.schedule(self.now + delay + late, member, event);
    }

    fn handle(&mut self, member: usize, event: Event) {
        match event {
            Event::Arrive(call, request) => {
                let link = self.members[member].link;
                let answer = match request {
                    Request::Raise { .. } if link.raises_fail => Err("the database is down".into()),
                    _ if link.refusing => Err("connection refused".into()),
                    _ => Ok((self.serve)(&mut self.store, &request)),
                };
                let answer = Event::Deliver(Input::Answer(call, answer));
                self.transmit(member, LATENCY + link.answer_delay, answer);
                self.announce_changes();
            }
            Event::Deliver(input) => {
                self.members[member].inbox.push(input);
                self.poke(member);
            }
            Event::Watch => self.deliver_changes(member),
            Event::Wake if self.members[member].wake == Some(self.now) => {
                self.members[member].wake = None;
                match self.members[member].frozen_until {
                    thaw if thaw > self.now => self.wake_at(member, thaw),
                    _ => self.step(member),
                }
            }
            Event::Wake => {}
        }
    }

    fn announce_changes(&mut self) {
        let news = &self.store.log[self.log_announced..];
        self.log_announced = self.store.log.len();
        if self.trace {
            news.iter().for_each(|change| println!("{:?} store: {change:?}", self.now));
        }
        if !news.is_empty() {
            let idle: Vec<_> = self.running().filter(|at| !self.watching.contains(at)).collect();
            for member in idle {
                self.watching.insert(member);
                self.schedule(self.now + self.watch_delay, member, Event::Watch);
            }
        }
    }

    fn deliver_changes(&mut self, index: usize) {
        self.watching.remove(&index);
        let member = &mut self.members[index];
        let news = std::mem::replace(&mut member.log_read, self.store.log.len())..member.log_read;
        let (link, now) = (member.link, member.clock(self.now));
        if link.watch_silent || link.silent || link.refusing {
            return;
        }
        match &mut member.protocol {
            // The usual case, kept quick for worlds of a thousand members.
            Some(protocol) if link.mishaps == 0.0 && member.frozen_until <= self.now => {
                self.store.log[news].iter().for_each(|change| protocol.hint(now, change));
                self.poke(index);
            }
            _ => news.for_each(|at| {
                let hint = Input::Hint(self.store.log[at].clone());
                self.transmit(index, Duration::ZERO, Event::Deliver(hint));
            }),
        }
    }

    pub(super) fn send_call(&mut self, member: usize, call: Call) {
        self.members[member].calls.push(self.now);
        let delay = LATENCY + self.members[member].link.call_delay;
        self.transmit(member, delay, Event::Arrive(call.id, call.request));
    }
}
