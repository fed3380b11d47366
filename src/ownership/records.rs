//! What picket keeps in the store. Old and new members meet in every rollout, so a release may
//! add fields, which others ignore, and must raise [`FORMAT`] for any other change.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fence::Fence;
use crate::store::{Kind, Name, Record, Version};

pub const FORMAT: u32 = 1;

/// Random, and never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SessionId(pub u64);

/// One member's sign of life.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionRecord {
    pub member: String,
    pub ttl_ms: u64,
    /// Counts the member's attempts, so that it knows which one landed.
    pub renewal: u64,
    /// The member's wall clock, in milliseconds since 1970. It is for people only.
    #[serde(default)]
    pub renewed_ms: u64,
    /// `HOST:PORT` of its inbound port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// A secret: see [`Ownership::token`](super::Ownership::token).
    pub token: String,
    /// The leases of which it takes a share.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub contends: BTreeSet<String>,
    /// The leases of which it keeps what it has, and takes no more.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub keeps: BTreeSet<String>,
    /// It has seen a shard's record vanish, and asks every holder to look at its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub misses_records: bool,
    /// Set by a contender, for good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expired: bool,
}

/// A grant of a shard, or its release. It changes only at handoff, so its version is its fence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRecord {
    /// The holder, or `None` in a release. It is never left out.
    #[serde(deserialize_with = "Option::deserialize")]
    pub session: Option<SessionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// How long to wait for the holder if its session's record vanishes.
    #[serde(default)]
    pub holder_ttl_ms: u64,
    /// The session that a release is meant for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<SessionId>,
    /// The highest fence of this shard that the writer had seen. A grant that is no higher comes
    /// from a store that went back, and is void.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Fence>,
    /// The writer's wall clock, in milliseconds since 1970. It is for people only.
    #[serde(default)]
    pub since_ms: u64,
}

/// How a lease's keys map to shards. All of its members must agree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShapeRecord {
    pub shards: u32,
    pub hash: String,
    /// Every shard has had a record, so one that is absent has vanished.
    #[serde(default)]
    pub all_granted: bool,
}

/// What a shard's record says of its fences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Newest {
    /// Every lower fence is stale.
    pub fence: Fence,
    /// Whether `fence` is a live grant. If not, the shard is released and `fence` is stale too.
    pub granted: bool,
}

/// The text never quotes the record, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error(
        "the store's {} has format {format}, and this picket reads format {FORMAT}: upgrade picket",
        describe(.name)
    )]
    Newer { name: Name, format: u32 },
    #[error("the store's {} was not written by picket: delete it", describe(.0))]
    Malformed(Name),
    #[error(
        "version {version} plus store.fence_offset {offset} is not a fence from 1 to 2^63 - 1: \
         lower store.fence_offset"
    )]
    OutOfRange { version: Version, offset: u64 },
}

fn describe(name: &Name) -> String {
    format!("{} record {:?}", format!("{:?}", name.kind).to_lowercase(), name.id)
}

pub fn encode<T: Serialize>(body: &T) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        format: u32,
        #[serde(flatten)]
        body: &'a T,
    }
    serde_json::to_string(&Versioned { format: FORMAT, body }).expect("a record is a JSON object")
}

pub fn decode<T: DeserializeOwned>(record: &Record) -> Result<T, RecordError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let malformed = |_| RecordError::Malformed(record.name.clone());
    let Versioned { format } = serde_json::from_str(&record.value).map_err(malformed)?;
    if format > FORMAT {
        return Err(RecordError::Newer { name: record.name.clone(), format });
    }
    serde_json::from_str(&record.value).map_err(malformed)
}

pub fn fence_of(version: Version, offset: u64) -> Result<Fence, RecordError> {
    Fence::new(version.saturating_add(offset))
        .map_err(|_| RecordError::OutOfRange { version, offset })
}

/// The newest fence of the shard whose record this is.
pub fn newest_fence(record: &Record, fence_offset: u64) -> Result<Newest, RecordError> {
    decode::<ShardRecord>(record)?.newest(record.version, fence_offset)
}

impl ShardRecord {
    pub fn newest(&self, version: Version, fence_offset: u64) -> Result<Newest, RecordError> {
        let fence = fence_of(version, fence_offset)?;
        Ok(match self.after {
            Some(after) if after >= fence => Newest { fence: after, granted: false },
            _ => Newest { fence, granted: self.session.is_some() },
        })
    }
}

pub fn session_name(id: SessionId) -> Name {
    Name { kind: Kind::Session, id: id.to_string() }
}

pub fn shard_name(lease: &str, shard: u32) -> Name {
    Name { kind: Kind::Shard, id: format!("{lease}.{shard}") }
}

pub fn shape_name(lease: &str) -> Name {
    Name { kind: Kind::Shape, id: lease.to_owned() }
}

/// The lease and the shard that [`shard_name`] was given.
pub fn parse_shard_name(name: &Name) -> Option<(&str, u32)> {
    let (lease, number) = name.id.rsplit_once('.').filter(|_| name.kind == Kind::Shard)?;
    Some((lease, crate::fence::plain_number(number)?))
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for SessionId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(|bytes| Self(u64::from_be_bytes(bytes)))
    }
}

impl From<SessionId> for String {
    fn from(id: SessionId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for SessionId {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
