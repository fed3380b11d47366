//! This member's picture of the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Settings;
use super::seen::{Seen, Source, State};
use crate::clock::Moment;
use crate::config::Secret;
use crate::fence::Fence;
use crate::ownership::Peer;
use crate::ownership::records::{
    self, RecordError, SessionId, SessionRecord, ShapeRecord, ShardRecord,
};
use crate::store::{Kind, Record};

/// A record's name, with leases as indexes into the settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Session(SessionId),
    Shard(usize, u32),
    Shape(usize),
}

impl Key {
    pub fn kind(self) -> Kind {
        match self {
            Self::Session(_) => Kind::Session,
            Self::Shard(..) => Kind::Shard,
            Self::Shape(_) => Kind::Shape,
        }
    }
}

pub struct SessionView {
    pub seen: Seen<(SessionRecord, Arc<Peer>)>,
    /// The holder's own.
    pub ttl: Duration,
    /// Its shards are free.
    pub dead: bool,
    /// How many shard records name it.
    pub shards: u32,
}

impl SessionView {
    pub fn live(&self) -> Option<&(SessionRecord, Arc<Peer>)> {
        self.seen.present().filter(|_| !self.dead)
    }

    /// When it will have stayed as it is for its own `ttl`.
    pub fn runs_out(&self) -> Moment {
        self.seen.since + self.ttl
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    To(SessionId),
    /// Its fence is no higher than an earlier one, so it must not be used.
    Void(SessionId),
    Released {
        successor: Option<SessionId>,
    },
}

#[derive(Clone)]
pub struct ShardView {
    pub seen: Seen<Grant>,
    /// The highest fence ever seen, or 0.
    floor: u64,
}

impl ShardView {
    pub fn holder(&self) -> Option<SessionId> {
        match self.seen.present()? {
            Grant::To(session) | Grant::Void(session) => Some(*session),
            Grant::Released { .. } => None,
        }
    }

    pub fn is_released(&self) -> bool {
        matches!(self.seen.present(), Some(Grant::Released { .. }))
    }

    pub fn highest_fence(&self) -> Option<Fence> {
        Fence::new(self.floor).ok()
    }

    /// The holder and its fence, unless the grant is void.
    pub fn granted(&self) -> Option<(SessionId, Fence)> {
        match self.seen.present()? {
            Grant::To(session) => Some((*session, self.highest_fence()?)),
            _ => None,
        }
    }
}

pub struct LeaseView {
    pub shape: Seen<ShapeRecord>,
    pub shards: Vec<ShardView>,
    /// Something changed that the lease's spread depends on.
    pub changed: bool,
}

pub struct View {
    settings: Arc<Settings>,
    pub sessions: BTreeMap<SessionId, SessionView>,
    pub leases: Vec<LeaseView>,
    /// Records that must be read again, by a call with this id or a higher one.
    pub doubts: BTreeMap<Key, u64>,
    pub unreadable: BTreeMap<Key, RecordError>,
    /// Shards whose placement may have changed.
    pub touched: Vec<(usize, u32)>,
    /// Sessions that have come or gone.
    pub turned: BTreeSet<SessionId>,
    pub last_shard_news: Moment,
    /// No session runs out before this, which spares most steps a look at them all.
    pub first_runs_out: Moment,
    /// Another member has just said that shard records have vanished.
    pub alerted: bool,
}

impl View {
    pub fn new(settings: Arc<Settings>) -> Self {
        let leases = settings.leases.iter().map(|lease| LeaseView {
            shape: Seen::unread(0),
            shards: vec![ShardView { seen: Seen::unread(0), floor: 0 }; lease.shards as usize],
            changed: true,
        });
        Self {
            leases: leases.collect(),
            settings,
            sessions: BTreeMap::new(),
            doubts: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            touched: Vec::new(),
            turned: BTreeSet::new(),
            last_shard_news: Moment::default(),
            first_runs_out: Moment::default(),
            alerted: false,
        }
    }

    pub fn shard(&self, (lease, shard): (usize, u32)) -> &ShardView {
        &self.leases[lease].shards[shard as usize]
    }

    pub fn doubt(&mut self, key: Key, next_call: u64) {
        self.doubts.insert(key, next_call);
    }

    pub fn session_turned(&mut self, id: SessionId) {
        self.turned.insert(id);
        self.leases.iter_mut().for_each(|lease| lease.changed = true);
    }

    pub fn observe_all(&mut self, kind: Kind, records: &[Record], source: Source) {
        let mut listed = BTreeSet::new();
        for record in records {
            if let Some(key) = self.settings.key(&record.name) {
                self.observe(key, Some(record), source);
                listed.insert(key);
            }
        }
        let leases = self.settings.leases.iter().enumerate();
        let mut known: Vec<Key> = match kind {
            Kind::Session => self.sessions.keys().copied().map(Key::Session).collect(),
            Kind::Shard => leases
                .flat_map(|(index, lease)| (0..lease.shards).map(move |at| Key::Shard(index, at)))
                .collect(),
            _ => leases.map(|(index, _)| Key::Shape(index)).collect(),
        };
        known.extend(self.doubts.keys().filter(|key| key.kind() == kind));
        for key in known.into_iter().filter(|key| !listed.contains(key)) {
            self.observe(key, None, source);
        }
    }

    pub fn observe(&mut self, key: Key, record: Option<&Record>, source: Source) {
        if self.doubts.get(&key).is_some_and(|from| source.read >= Some(*from)) {
            self.doubts.remove(&key);
        }
        match key {
            Key::Session(id) => self.observe_session(id, record, source),
            Key::Shard(lease, shard) => self.observe_shard(lease, shard, record, source),
            Key::Shape(lease) => {
                if self.leases[lease].shape.accept(record, source) {
                    self.leases[lease].shape.state = self.state(key, record.map(records::decode));
                    self.leases[lease].changed = true;
                }
            }
        }
    }

    fn state<T>(&mut self, key: Key, decoded: Option<Result<T, RecordError>>) -> State<T> {
        self.unreadable.remove(&key);
        match decoded {
            None => State::Absent,
            Some(Ok(body)) => State::Present(body),
            Some(Err(error)) => {
                self.unreadable.insert(key, error);
                State::Unreadable
            }
        }
    }

    fn session(&mut self, id: SessionId, learned: u64, ttl: Duration) -> &mut SessionView {
        let unread = || SessionView { seen: Seen::unread(learned), ttl, dead: false, shards: 0 };
        self.sessions.entry(id).or_insert_with(unread)
    }

    fn observe_session(&mut self, id: SessionId, record: Option<&Record>, source: Source) {
        if record.is_none() && !self.sessions.contains_key(&id)
            || !self.session(id, source.learned, self.settings.ttl).seen.accept(record, source)
        {
            return;
        }
        let known = self.sessions[&id].live().map(|(_, peer)| peer.clone());
        let decoded = record.map(records::decode).map(|body| {
            body.map(|body| {
                let peer = known.unwrap_or_else(|| Arc::new(peer(id, &body)));
                (body, peer)
            })
        });
        let state = self.state(Key::Session(id), decoded);
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let was_dead = session.dead;
        let before = std::mem::replace(&mut session.seen.state, state);
        if let Some((body, _)) = session.seen.present() {
            session.ttl = Duration::from_millis(body.ttl_ms);
            session.dead = body.expired;
        }
        self.first_runs_out = self.first_runs_out.min(session.runs_out());
        let (only_renewed, alerted) = match (&before, session.seen.present()) {
            (State::Present((old, _)), Some((new, _))) => (
                old.contends == new.contends && old.keeps == new.keeps,
                new.misses_records && !old.misses_records,
            ),
            (_, new) => (false, new.is_some_and(|(new, _)| new.misses_records)),
        };
        self.alerted |= alerted;
        if !only_renewed || was_dead != session.dead {
            self.session_turned(id);
        }
    }

    fn observe_shard(&mut self, lease: usize, shard: u32, record: Option<&Record>, source: Source) {
        let entry = &mut self.leases[lease].shards[shard as usize];
        let old_holder = entry.holder();
        if !entry.seen.accept(record, source) {
            return;
        }
        let mut ttl = self.settings.ttl;
        let decoded = record.map(|record| {
            let body: ShardRecord = records::decode(record)?;
            let newest = body.newest(record.version, self.settings.fence_offset)?;
            let rises = newest.granted && newest.fence.get() > entry.floor;
            entry.floor = entry.floor.max(newest.fence.get());
            if body.holder_ttl_ms > 0 {
                ttl = Duration::from_millis(body.holder_ttl_ms);
            }
            Ok(match body.session {
                Some(session) if rises => Grant::To(session),
                Some(session) => Grant::Void(session),
                None => Grant::Released { successor: body.successor },
            })
        });
        let state = self.state(Key::Shard(lease, shard), decoded);
        self.leases[lease].shards[shard as usize].seen.state = state;
        if let Some(session) = old_holder.and_then(|id| self.sessions.get_mut(&id)) {
            session.shards -= 1;
        }
        if let Some(id) = self.shard((lease, shard)).holder() {
            if !self.sessions.contains_key(&id) {
                self.doubt(Key::Session(id), source.learned);
            }
            self.session(id, source.learned, ttl).shards += 1;
        }
        self.leases[lease].changed = true;
        self.touched.push((lease, shard));
        self.last_shard_news = source.now;
    }
}

fn peer(id: SessionId, record: &SessionRecord) -> Peer {
    Peer {
        session: id.to_string(),
        member: record.member.clone(),
        address: record.address.clone(),
        token: Secret(record.token.clone()),
    }
}
