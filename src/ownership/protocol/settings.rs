//! What the protocol takes from the config, and the times that follow from it.

use std::time::Duration;

use super::view::Key;
use crate::config::{Config, Enforcer, LeaseConfig, Secret};
use crate::ownership::records;
use crate::store::{Kind, Name};

#[derive(Clone, Debug)]
pub struct Settings {
    pub service: String,
    pub member: String,
    pub address: Option<String>,
    pub token: Secret,
    pub ttl: Duration,
    pub renew: Duration,
    pub renew_within: Duration,
    pub fence_offset: u64,
    pub leases: Vec<LeaseConfig>,
    /// The leases whose marks must be raised before a grant is used.
    pub sql_leases: Vec<usize>,
}

impl Settings {
    pub fn new(config: &Config, token: Secret, address: Option<String>) -> Self {
        let sql = config.resources.iter().filter(|resource| resource.fence == Enforcer::Sql);
        Self {
            service: config.service.clone(),
            member: config.member.clone(),
            address,
            token,
            ttl: config.store.ttl,
            renew: config.store.renew,
            renew_within: config.store.renew_within,
            fence_offset: config.store.fence_offset,
            leases: config.leases.clone(),
            sql_leases: sql.map(|resource| resource.lease).collect(),
        }
    }

    /// Rounded up, since others wait for this long.
    pub(super) fn ttl_ms(&self) -> u64 {
        self.ttl.as_micros().div_ceil(1000) as u64
    }

    /// How long a confirmed renewal lasts, from when it was sent.
    pub(super) fn lifetime(&self) -> Duration {
        self.renew + self.renew_within
    }

    /// `micros` for each shard of every lease, since they are all listed together.
    pub(super) fn per_shard(&self, micros: u64) -> Duration {
        Duration::from_micros(micros) * self.leases.iter().map(|lease| lease.shards).sum::<u32>()
    }

    /// How long a member that waits for a handoff goes without news before it reads the shards.
    pub(super) fn eager_poll(&self, slack: u64) -> Duration {
        self.renew / 8 + self.per_shard(250 * slack)
    }

    /// How long a member may leave its vacant shards unclaimed. It is enough for one without a
    /// watch.
    pub(super) fn patience(&self) -> Duration {
        self.renew / 4 + self.eager_poll(1) * 2
    }

    pub(super) fn name(&self, key: Key) -> Name {
        match key {
            Key::Session(id) => records::session_name(id),
            Key::Shard(lease, shard) => records::shard_name(&self.leases[lease].name, shard),
            Key::Shape(lease) => records::shape_name(&self.leases[lease].name),
        }
    }

    /// `None` for a record that is none of this member's business.
    pub(super) fn key(&self, name: &Name) -> Option<Key> {
        let index = |name| self.leases.iter().position(|lease| lease.name == name);
        match name.kind {
            Kind::Session => name.id.parse().ok().map(Key::Session),
            Kind::Shape => index(name.id.as_str()).map(Key::Shape),
            Kind::Shard => {
                let (lease, shard) = records::parse_shard_name(name)?;
                let lease = index(lease)?;
                (shard < self.leases[lease].shards).then_some(Key::Shard(lease, shard))
            }
            Kind::Gate => None,
        }
    }
}
