//! The processes below this one.

use std::collections::HashSet;
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

use crate::procfs;

/// Makes orphaned descendants this process's children, so that none can leave its tree.
pub fn adopt_orphans() -> io::Result<()> {
    if fs::read_link("/proc/self")?.as_os_str() != std::process::id().to_string().as_str() {
        return Err(io::Error::other("/proc shows another pid namespace; mount this one's"));
    }
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Returns once no descendant is left. Needs [`adopt_orphans`].
pub fn kill_descendants() {
    let mut pause = Duration::from_micros(100);
    loop {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return,
            Ok(Some(_)) => continue,
            _ => kill_listed_descendants(),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

/// A child that this misses is adopted when its parent dies, and so is found the next time.
fn kill_listed_descendants() {
    let mut tree = HashSet::from([getpid().as_raw_pid()]);
    for pid in procfs::pids() {
        if procfs::parent_of(pid).is_some_and(|parent| tree.contains(&parent)) {
            tree.insert(pid.as_raw_pid());
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}
