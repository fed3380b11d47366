//! The gate's record in the store, which keeps out a gate that cannot see its file lock.
//!
//! It is no lease. Silence does not tell a dead gate from a frozen one, which could still send an
//! old write, so the record passes on only by a clean stop, the same lock file, or a person's word.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

use super::shard::Shard;
use crate::clock::Moment;
use crate::config::{Config, LeaseConfig, Resource};
use crate::fence::KEY_HASH;
use crate::ownership::records::{self, ShapeRecord};
use crate::random;
use crate::store::{Kind, Name, Store, StoreError, Swap, Version};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct GateRecord {
    /// The id in its lock file.
    gate: String,
    member: String,
    /// Differs with each start.
    run: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stopped: Option<Stopped>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Stopped {
    /// For how long its last writes could still land.
    wait_ms: u64,
    /// Its `state_dir` holds effect ids that have not expired.
    has_effects: bool,
}

pub struct Announcement {
    name: Name,
    own: GateRecord,
    lease: LeaseConfig,
    max_request_time: Duration,
    replace: Option<String>,
    version: Option<Version>,
}

impl Announcement {
    pub fn new(config: &Config, resource: &Resource, id: &str, replace: Option<String>) -> Self {
        let (member, run) = (config.member.clone(), hex::encode(random::bytes::<8>()));
        Self {
            name: Name { kind: Kind::Gate, id: resource.name.clone() },
            own: GateRecord { gate: id.to_owned(), member, run, stopped: None },
            lease: config.leases[resource.lease].clone(),
            max_request_time: resource.max_request_time,
            replace,
            version: None,
        }
    }

    pub fn is_made(&self) -> bool {
        self.version.is_some()
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Makes it, or sees that it stands. After any error but a [`StoreError`] the gate must end.
    pub async fn confirm(
        &mut self,
        store: &dyn Store,
        shards: &[Arc<Shard>],
    ) -> anyhow::Result<()> {
        self.check_shape(store).await?;
        loop {
            let found = store.get(&self.name).await?;
            let expected = found.as_ref().map(|record| record.version);
            match found.as_ref().map(records::decode::<GateRecord>).transpose()? {
                Some(record) if record == self.own => {
                    self.version = expected;
                    return Ok(());
                }
                Some(record) if record.gate != self.own.gate => {
                    let until = Moment::now() + self.wait_after(&record)?;
                    for shard in shards {
                        shard.update(|mark| {
                            mark.inherit(until);
                            false
                        });
                    }
                }
                _ => {}
            }
            let swap = store.swap(&self.name, expected, &records::encode(&self.own)).await?;
            if let Swap::Done(version) = swap {
                self.version = Some(version);
                return Ok(());
            }
        }
    }

    /// How long the writes of another gate may still land, if this one may follow it at all.
    fn wait_after(&self, other: &GateRecord) -> anyhow::Result<Duration> {
        let (resource, member, id) = (&self.name.id, &other.member, other.gate.escape_debug());
        ensure!(!self.is_made(), "the gate on {member:?} has replaced this one for {resource}");
        let replace = self.replace.as_ref() == Some(&other.gate);
        match other.stopped {
            Some(stopped) if replace || !stopped.has_effects => {
                Ok(Duration::from_millis(stopped.wait_ms))
            }
            None if replace => Ok(self.max_request_time),
            Some(_) => bail!(
                "the last gate of {resource}, on {member:?}, left effect ids in its state_dir, and without \
                 them a repeated write would run twice. Start with that state_dir, or give the ids up with \
                 --replace {id}"
            ),
            None => bail!(
                "another gate serves {resource}, on {member:?}, and exactly one may. Stop that one first, or \
                 start with its state_dir. If it is dead for good, start with --replace {id}"
            ),
        }
    }

    async fn check_shape(&self, store: &dyn Store) -> anyhow::Result<()> {
        let LeaseConfig { name, shards, .. } = &self.lease;
        let Some(record) = store.get(&records::shape_name(name)).await? else { return Ok(()) };
        let shape: ShapeRecord = records::decode(&record)?;
        ensure!(
            (shape.shards, shape.hash.as_str()) == (*shards, KEY_HASH),
            "the store has {} shards ({:?}) for lease {name}, and this config has {shards}: give the gate \
             the config of the sidecars",
            shape.shards,
            shape.hash,
        );
        Ok(())
    }

    /// Lets a gate elsewhere follow. No write may be sent afterwards.
    pub async fn withdraw(
        mut self,
        store: &dyn Store,
        wait: Duration,
        has_effects: bool,
    ) -> Result<(), StoreError> {
        if self.is_made() {
            let wait_ms = wait.as_nanos().div_ceil(1_000_000) as u64;
            self.own.stopped = Some(Stopped { wait_ms, has_effects });
            store.swap(&self.name, self.version, &records::encode(&self.own)).await?;
        }
        Ok(())
    }
}
