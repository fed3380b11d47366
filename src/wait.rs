//! Waiting for a condition without missing the news of it.

use tokio::sync::Notify;

/// The first answer that `look` gives, now or after a `notify_waiters`.
pub async fn until<T>(notify: &Notify, look: impl Fn() -> Option<T>) -> T {
    loop {
        let notified = notify.notified();
        if let Some(found) = look() {
            return found;
        }
        notified.await;
    }
}
