//! Waiting on conditions, with a time-out that only a failing test reaches.

use std::time::{Duration, Instant};

pub use super::store::PATIENCE;

/// The first value that `look` finds. `what` is for the failure's message.
pub async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = within(what, look()).await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "waited in vain for: {what}");
        tokio::time::sleep(Duration::from_millis(10).max(started.elapsed() / 20)).await;
    }
}

pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}

/// Fails the test where `future` hangs.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    let ended = tokio::time::timeout(PATIENCE, future).await;
    ended.unwrap_or_else(|_| panic!("waited in vain for: {what}"))
}

/// Gives what must not happen the time to happen. A slow machine can only make this pass.
pub async fn pause() {
    tokio::time::sleep(Duration::from_millis(300)).await;
}
