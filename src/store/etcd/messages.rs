//! The few fields of etcd's v3 API that picket uses, declared here so that no build needs `protoc`.

use prost::Message;

#[derive(Message)]
pub struct Header {
    #[prost(uint64, tag = "3")]
    pub revision: u64,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub mod_revision: u64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
}

/// Also serves as a `DeleteRangeRequest` and a `WatchCreateRequest`, which begin alike.
#[derive(Message)]
pub struct Range {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub limit: u64,
    #[prost(uint64, tag = "4")]
    pub revision: u64,
}

impl Range {
    pub fn key(key: &str) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// Every key under `folder`, which ends in a slash.
    pub fn under(folder: &str) -> Self {
        let range_end = format!("{}0", &folder[..folder.len() - 1]).into();
        Self { range_end, ..Self::key(folder) }
    }
}

#[derive(Message)]
pub struct RangeResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

pub const COMPARE_MOD_REVISION: i32 = 2;

/// A test for equality. A key that is absent has revision 0.
#[derive(Message)]
pub struct Compare {
    #[prost(int32, tag = "2")]
    pub target: i32,
    #[prost(string, tag = "3")]
    pub key: String,
    #[prost(uint64, required, tag = "6")]
    pub mod_revision: u64,
}

#[derive(Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct Operation {
    #[prost(message, optional, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<Range>,
}

#[derive(Message)]
pub struct Txn {
    #[prost(message, required, tag = "1")]
    pub compare: Compare,
    #[prost(message, required, tag = "2")]
    pub success: Operation,
}

#[derive(Message)]
pub struct TxnResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

#[derive(Message)]
pub struct Watch {
    #[prost(message, required, tag = "1")]
    pub create: Range,
}

#[derive(Message)]
pub struct WatchResponse {
    #[prost(bool, tag = "3")]
    pub created: bool,
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(string, tag = "6")]
    pub cancel_reason: String,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

#[derive(Message)]
pub struct Event {
    /// The event's type, which is 0 for a put and 1 for a deletion.
    #[prost(bool, tag = "1")]
    pub deleted: bool,
    #[prost(message, required, tag = "2")]
    pub kv: KeyValue,
}

#[derive(Message)]
pub struct Authenticate {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub password: String,
}

#[derive(Message)]
pub struct AuthenticateResponse {
    #[prost(string, tag = "2")]
    pub token: String,
}
