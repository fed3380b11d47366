//! Who holds what, by one look at the store. It is for people, and no decision rests on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::{self, SessionId, SessionRecord, ShapeRecord, ShardRecord};
use crate::config::Config;
use crate::fence::Fence;
use crate::store::{Kind, Record, Store, StoreError};

/// The last millisecond of the year 9999.
const LATEST_MS: u64 = 253_402_300_799_999;

#[derive(Serialize)]
pub struct Census {
    pub service: String,
    pub leases: IndexMap<String, LeaseCensus>,
    pub members: Vec<Member>,
    pub problems: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub struct LeaseCensus {
    pub shards: u32,
    /// By shard.
    pub held: Vec<Holding>,
}

#[derive(PartialEq, Serialize)]
pub struct Holding {
    pub shard: u32,
    pub fence: Fence,
    pub member: String,
    pub session: SessionId,
    pub state: Liveness,
    pub since: WallTime,
}

#[derive(Serialize)]
pub struct Member {
    pub member: String,
    pub session: SessionId,
    pub state: Liveness,
    pub address: Option<String>,
    pub renewed: WallTime,
    pub contends: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Liveness {
    Live,
    /// Its record is gone, or by the wall clocks older than its `ttl`, and nobody has taken over.
    Silent,
    Expired,
}

/// A reading of some member's wall clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(SystemTime);

impl WallTime {
    fn from_ms(unix_ms: u64) -> Self {
        Self(SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS)))
    }

    pub fn age(self) -> Duration {
        self.0.elapsed().unwrap_or_default()
    }
}

impl std::fmt::Display for WallTime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        humantime::format_rfc3339_seconds(self.0).fmt(f)
    }
}

impl Serialize for WallTime {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(self.0))
    }
}

impl Census {
    pub async fn take(store: &dyn Store, config: &Config) -> Result<Self, StoreError> {
        let (shapes, shards) = tokio::try_join!(store.list(Kind::Shape), store.list(Kind::Shard))?;
        // Last, so that it has every session that a shard names.
        let sessions = store.list(Kind::Session).await?;
        let leases = config.leases.iter().map(|lease| {
            (lease.name.clone(), LeaseCensus { shards: lease.shards, held: Vec::new() })
        });
        let mut census = Self {
            service: config.service.clone(),
            leases: leases.collect(),
            members: Vec::new(),
            problems: Vec::new(),
        };
        shapes.iter().for_each(|record| _ = census.count_shape(record));
        census.members = sessions.iter().filter_map(|record| census.member(record)).collect();
        census.members.sort_by(|a, b| (&a.member, a.session).cmp(&(&b.member, b.session)));
        let states = census.members.iter().map(|it| (it.session, it.state)).collect();
        for record in &shards {
            census.count_shard(record, &states, config.store.fence_offset);
        }
        census.leases.values_mut().for_each(|lease| lease.held.sort_by_key(|it| it.shard));
        Ok(census)
    }

    fn decode<T: DeserializeOwned>(&mut self, record: &Record) -> Option<T> {
        records::decode(record).map_err(|error| self.problems.push(error.to_string())).ok()
    }

    /// The store's shard count wins, since the running members go by it.
    fn count_shape(&mut self, record: &Record) -> Option<()> {
        let stored = self.decode::<ShapeRecord>(record).filter(|shape| shape.shards > 0)?.shards;
        let name = &record.name.id;
        let configured = std::mem::replace(&mut self.leases.get_mut(name)?.shards, stored);
        (configured != stored).then(|| {
            self.problems.push(format!(
                "lease {name} has {stored} shards in the store and {configured} in this config"
            ));
        })
    }

    fn member(&mut self, record: &Record) -> Option<Member> {
        let session = record.name.id.parse().ok()?;
        let body: SessionRecord = self.decode(record)?;
        let renewed = WallTime::from_ms(body.renewed_ms);
        let state = match body.expired {
            true => Liveness::Expired,
            false if renewed.age() > Duration::from_millis(body.ttl_ms) => Liveness::Silent,
            false => Liveness::Live,
        };
        let SessionRecord { member, address, contends, .. } = body;
        Some(Member { member, session, state, address, renewed, contends })
    }

    fn count_shard(
        &mut self,
        record: &Record,
        states: &BTreeMap<SessionId, Liveness>,
        fence_offset: u64,
    ) -> Option<()> {
        let (name, shard) = records::parse_shard_name(&record.name)?;
        self.leases.get(name).filter(|lease| shard < lease.shards)?;
        let body: ShardRecord = self.decode(record)?;
        let session = body.session?;
        let newest = body.newest(record.version, fence_offset);
        let newest = newest.map_err(|error| self.problems.push(error.to_string())).ok()?;
        if !newest.granted {
            self.problems.push(format!(
                "shard {shard} of lease {name} is granted under no more than the earlier fence {}: \
                 raise store.fence_offset",
                newest.fence
            ));
            return None;
        }
        let state = states.get(&session).copied().unwrap_or(Liveness::Silent);
        let (member, since) = (body.member.unwrap_or_default(), WallTime::from_ms(body.since_ms));
        let holding = Holding { shard, fence: newest.fence, member, session, state, since };
        (state != Liveness::Expired).then(|| self.leases[name].held.push(holding))
    }
}

impl LeaseCensus {
    pub fn holding(&self, shard: u32) -> Option<&Holding> {
        self.held.iter().find(|holding| holding.shard == shard)
    }
}
