//! The threads that carry traffic. Each has a runtime of its own, and a connection stays on one.

use std::num::NonZero;
use std::sync::{Arc, Weak};

use anyhow::Context;
use tokio::runtime::{Builder, Handle};

/// A pod with no CPU limit sees all of its node's cores, and every thread costs memory.
const MOST_BY_DEFAULT: usize = 8;

#[derive(Clone)]
pub struct Workers {
    runtimes: Arc<[Handle]>,
    /// Each open connection holds a weak reference.
    connections: Arc<()>,
}

impl Workers {
    /// The threads run until the process ends.
    pub fn start(threads: Option<usize>) -> anyhow::Result<Self> {
        let cpus =
            || std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_BY_DEFAULT);
        let start = |index| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            let thread = std::thread::Builder::new().name(format!("traffic-{index}"));
            thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            Ok(handle)
        };
        let handles: std::io::Result<_> = (0..threads.unwrap_or_else(cpus)).map(start).collect();
        let runtimes = handles.context("cannot start the threads that carry traffic")?;
        Ok(Self { runtimes, connections: Arc::default() })
    }

    /// The caller's own runtime, for a port that traffic must not starve.
    pub fn here() -> Self {
        Self { runtimes: [Handle::current()].into(), connections: Arc::default() }
    }

    pub(super) fn pick(&self, turn: usize) -> &Handle {
        &self.runtimes[turn % self.runtimes.len()]
    }

    /// Counts a connection until the result is dropped, unless `limit` are open.
    pub(super) fn count_connection(&self, limit: usize) -> Option<Weak<()>> {
        (Arc::weak_count(&self.connections) < limit).then(|| Arc::downgrade(&self.connections))
    }
}
