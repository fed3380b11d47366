//! What /proc says of other processes.

use std::{fs, io};

use rustix::process::Pid;

use crate::clock::Moment;

/// `USER_HZ` is 100 on every architecture that Rust builds for.
const TICK_NANOS: u64 = 10_000_000;

/// Parents are mostly listed before their children.
pub fn pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

pub fn parent_of(pid: Pid) -> Option<i32> {
    stat_field(pid, 4)
}

/// When the oldest process in this one's cgroup started, rounded down. Process 1 would not do: in a
/// pod that shares process ids it outlives the container.
pub fn container_started() -> io::Result<Moment> {
    let own = fs::read("/proc/self/cgroup")?;
    let is_ours = |pid: &Pid| fs::read(format!("/proc/{pid}/cgroup")).is_ok_and(|it| it == own);
    Ok(pids().filter(is_ours).filter_map(start_of).min().ok_or(io::ErrorKind::NotFound)?)
}

fn start_of(pid: Pid) -> Option<Moment> {
    let ticks: u64 = stat_field(pid, 22)?;
    Some(Moment { nanos: ticks * TICK_NANOS })
}

/// `number` is as in proc_pid_stat(5). The second field is the name, in which any byte may occur.
fn stat_field<T: std::str::FromStr>(pid: Pid, number: usize) -> Option<T> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let fields = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_time_is_on_the_lease_clock_and_never_late() {
        let before = Moment::now();
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let (started, after) = (start_of(Pid::from_child(&child)).unwrap(), Moment::now());
        child.wait().unwrap();
        assert!(before.nanos <= started.nanos + TICK_NANOS && started <= after);
        assert!(container_started().unwrap() <= started);
    }
}
