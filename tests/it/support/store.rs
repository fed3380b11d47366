//! Settings and names for tests that use a store directly.

use std::time::Duration;

use picket::config::{Login, StoreConfig, StoreUrl};
use picket::store::{Kind, Name, Store, Swap, Version};

/// Long enough for a loaded machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn config(url: StoreUrl) -> StoreConfig {
    StoreConfig {
        url,
        ttl: Duration::from_secs(8),
        renew: Duration::from_secs(2),
        renew_within: Duration::from_secs(4),
        fence_offset: 0,
        login: Login::default(),
        tls: None,
    }
}

/// A name that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}{:08x}", fastrand::u32(..))
}

pub fn shard(id: &str) -> Name {
    Name { kind: Kind::Shard, id: id.to_owned() }
}

/// A swap that must succeed.
pub async fn put(
    store: &dyn Store,
    name: &Name,
    expected: Option<Version>,
    value: &str,
) -> Version {
    match store.swap(name, expected, value).await.unwrap() {
        Swap::Done(version) => version,
        Swap::Conflict => panic!("{name:?} was not at {expected:?}"),
    }
}
