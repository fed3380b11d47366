//! Waiting for a turn: first come first served, for each key and for each operation.

use std::sync::Arc;

use dashmap::DashMap;
use dashmap::mapref::entry::Entry;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Concurrency;
use crate::http::{Code, Refusal};

const MAX_WAITING_PER_KEY: usize = 1024;

/// A line for each key that is in use, and nothing for the rest.
#[derive(Default)]
pub struct Keys(Arc<DashMap<Arc<[u8]>, Line>>);

struct Line {
    length: usize,
    turn: Arc<Semaphore>,
}

/// A place in a key's line, and at last the front of it.
pub struct Turn {
    lines: Arc<DashMap<Arc<[u8]>, Line>>,
    key: Arc<[u8]>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Keys {
    pub async fn turn(&self, key: &[u8]) -> Result<Turn, Refusal> {
        let key = Arc::<[u8]>::from(key);
        let (ahead, semaphore) = {
            let mut line = self
                .0
                .entry(key.clone())
                .or_insert_with(|| Line { length: 0, turn: Arc::new(Semaphore::new(1)) });
            line.length += 1;
            (line.length - 1, line.turn.clone())
        };
        let mut turn = Turn { lines: self.0.clone(), key, permit: None };
        if ahead > MAX_WAITING_PER_KEY {
            return Err(Code::Overloaded.because(format!("{MAX_WAITING_PER_KEY} requests already wait for this key. Nothing ran. Retry later.")));
        }
        turn.permit = Some(semaphore.acquire_owned().await.map_err(|_| {
            Code::Stuck.because(
                "An earlier invocation for this key has ended but is still running on this member, so nothing ran. \
                 The key is served again when it finishes, or when the application is restarted.",
            )
        })?);
        Ok(turn)
    }
}

impl Turn {
    /// Turns away all who wait for the key, and all who come, until this turn is over.
    pub fn refuse_others(&self) {
        self.permit.iter().for_each(|permit| permit.semaphore().close());
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Entry::Occupied(mut line) = self.lines.entry(self.key.clone()) {
            line.get_mut().length -= 1;
            if line.get().length == 0 {
                line.remove();
            }
        }
    }
}

/// One operation's `concurrency`.
pub struct Limit {
    /// A serial operation also excludes the lease's other serial operations on the same key.
    pub is_serial: bool,
    slots: Option<Arc<Semaphore>>,
}

impl Limit {
    pub const PER_KEY: Self = Self { is_serial: true, slots: None };

    pub fn new(concurrency: Concurrency) -> Self {
        match concurrency {
            Concurrency::PerKey => Self::PER_KEY,
            Concurrency::AtMost(most) => {
                Self { is_serial: most == 1, slots: Some(Arc::new(Semaphore::new(most as usize))) }
            }
            Concurrency::Unbounded => Self { is_serial: false, slots: None },
        }
    }

    pub async fn slot(&self) -> Option<OwnedSemaphorePermit> {
        self.slots.clone()?.acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_key_is_served_in_order_and_forgotten_afterwards() {
        let keys = Keys::default();
        let first = keys.turn(b"a").now_or_never().unwrap().unwrap();
        let (mut second, mut third) = (pin!(keys.turn(b"a")), pin!(keys.turn(b"a")));
        assert!(
            second.as_mut().now_or_never().is_none() && third.as_mut().now_or_never().is_none()
        );
        assert!(keys.turn(b"b").now_or_never().is_some());
        drop(first);
        assert!(third.as_mut().now_or_never().is_none());
        assert!(second.now_or_never().unwrap().is_ok());
        assert!(third.now_or_never().unwrap().is_ok());
        assert!(keys.0.is_empty());
    }

    #[test]
    fn a_stuck_key_is_refused_until_its_work_ends() {
        let keys = Keys::default();
        let stuck = keys.turn(b"a").now_or_never().unwrap().unwrap();
        stuck.refuse_others();
        assert_eq!(keys.turn(b"a").now_or_never().unwrap().err().unwrap().code, Code::Stuck);
        drop(stuck);
        assert!(keys.turn(b"a").now_or_never().unwrap().is_ok());
    }

    #[test]
    fn a_line_has_a_limit() {
        let keys = Keys::default();
        let _first = keys.turn(b"a").now_or_never().unwrap().unwrap();
        let mut waiting: Vec<_> =
            (0..MAX_WAITING_PER_KEY).map(|_| keys.turn(b"a").boxed()).collect();
        assert!(waiting.iter_mut().all(|turn| turn.now_or_never().is_none()));
        assert_eq!(keys.turn(b"a").now_or_never().unwrap().err().unwrap().code, Code::Overloaded);
    }
}
