//! The one clock that leases trust.

use std::ops::{Add, Sub};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
// Code that the simulation runs takes these from here, and so runs in the simulation's time.
#[cfg(not(test))]
pub(crate) use tokio::{
    spawn,
    time::{Instant, sleep, sleep_until, timeout},
};

#[cfg(test)]
pub(crate) use crate::simulation::tasks::{Instant, sleep, sleep_until, spawn, timeout};

/// A reading of `CLOCK_BOOTTIME`. Unlike `Instant`, it runs on through a suspend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub nanos: u64,
}

impl Moment {
    pub fn now() -> Self {
        #[cfg(test)]
        if let Some(simulated) = crate::simulation::tasks::clock() {
            return simulated;
        }
        let time = clock_gettime(ClockId::Boottime);
        Self::default() + Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let span = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
        Self { nanos: self.nanos.saturating_add(span) }
    }
}

/// Zero where `earlier` is in fact later.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}
