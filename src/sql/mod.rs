//! PostgreSQL as a protected resource.

use crate::config::{Config, Enforcer};
use crate::fence::Fence;

/// The marks of all resources with `fence: sql`.
pub struct Marks {}

impl Marks {
    /// Connects to nothing yet.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let wanted = config.resources.iter().any(|resource| resource.fence == Enforcer::Sql);
        anyhow::ensure!(!wanted, "this build cannot enforce `fence: sql`");
        Ok(Self {})
    }

    /// Shuts out lower fences in each database of the lease. Await it between a grant and its use.
    /// It ends in bounded time, may be dropped, and may be repeated after an error.
    pub async fn raise(&self, _lease: usize, _shard: u32, _fence: Fence) -> anyhow::Result<()> {
        Ok(())
    }
}
