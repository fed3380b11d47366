//! A waker for a connection that has no task of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Acquire};
use std::task::{Context, Poll, Wake};

use futures_util::task::AtomicWaker;

/// Remembers a wake-up, and passes it on only to a task that is waiting. hyper's channels wake
/// their other end at each step, which would otherwise poll the running task twice more a request.
#[derive(Default)]
pub(super) struct Alarm {
    rang: AtomicBool,
    waiting: AtomicWaker,
}

impl Alarm {
    /// Whether there has been a wake-up since the last call.
    pub fn take(&self) -> bool {
        self.rang.swap(false, AcqRel)
    }

    pub fn wait<T>(&self, cx: &Context<'_>) -> Poll<T> {
        self.waiting.register(cx.waker());
        if self.rang.load(Acquire) {
            self.waiting.wake();
        }
        Poll::Pending
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.rang.swap(true, AcqRel);
        self.waiting.wake();
    }
}
