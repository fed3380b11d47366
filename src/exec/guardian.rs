//! The command's parent: a small process that adopts its orphans, and kills them all when the
//! command exits, when the deadline comes, or when `picket exec` says so or dies.
//!
//! It prints nothing while the tree lives, since a full pipe or a terminal could block it.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, geteuid, kill_process, setsid, wait};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use signal_hook::consts::SIGCHLD;

use super::channel::{self, Order, Report};
use super::{signals, tree};
use crate::clock::Moment;

pub const NAME: &str = "lease-guardian";

/// How long before the deadline the killing starts, so that it is over by then.
const TIME_TO_KILL: Duration = Duration::from_millis(25);

/// Standard input is the channel to `picket exec`.
pub fn run(command: &[OsString]) -> anyhow::Result<()> {
    let (order, fds) = channel::receive(io::stdin()).context("only picket exec can run this")?;
    let (Order::Start { deadline_ns }, Ok([stdin, hold])) = (order, <[OwnedFd; 2]>::try_from(fds))
    else {
        bail!("picket exec sent no order to start");
    };
    let _ = std::fs::write("/proc/self/comm", NAME);
    tree::adopt_orphans()?;
    // A descendant that became another user through a setuid program could not be killed.
    if !geteuid().is_root() {
        rustix::thread::set_no_new_privs(true)?;
    }
    // Picket's allocator turns huge pages off, and the command would inherit that.
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    let mut watch = Watch::new(deadline_ns)?;

    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).stdin(stdin);
    let report = watch.run(program);

    tree::kill_descendants();
    let _ = channel::send(io::stdin(), &report?, &[]);
    // `picket exec` hangs up when it has read that. A frozen one must not keep the lease.
    let patience = Timespec { tv_sec: 1, tv_nsec: 0 };
    let _ = poll(&mut [PollFd::new(&io::stdin(), PollFlags::RDHUP)], Some(&patience));
    let _ = shutdown(hold, Shutdown::Both);
    Ok(())
}

struct Watch {
    /// Readable after a signal.
    signalled: UnixStream,
    /// Unlike a poll's time-out, it counts a suspend.
    timer: OwnedFd,
    deadline_ns: u64,
}

impl Watch {
    fn new(deadline_ns: u64) -> io::Result<Self> {
        let (signalled, waker) = UnixStream::pair()?;
        signalled.set_nonblocking(true)?;
        // The others are caught only to survive them: a service manager signals every process.
        for signal in signals::handled()?.into_iter().chain([SIGCHLD]) {
            signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
        }
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        Ok(Self { signalled, timer, deadline_ns })
    }

    fn run(&mut self, mut program: Command) -> io::Result<Report> {
        if self.expired() {
            return Ok(Report::Killed);
        }
        let command = match program.spawn() {
            Ok(child) => Pid::from_child(&child),
            Err(error) => {
                let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                // The kernel reports a missing interpreter as if the script itself were missing.
                let path = Path::new(program.get_program());
                let error = if status == 127 && path.components().count() > 1 && path.exists() {
                    "its interpreter is missing. Check its `#!` line, also for Windows line endings"
                        .to_owned()
                } else {
                    error.to_string()
                };
                return Ok(Report::NotStarted { status, error });
            }
        };
        // Closes our copy of its standard input.
        drop(program);
        // The command stays in the job's process group, with its terminal and job control. We
        // leave, so that a signal that stops or kills the whole job spares us.
        setsid()?;
        loop {
            self.sleep()?;
            // A command that fails because its lease is gone counts as revoked, so this is first.
            if !self.obey(command) || self.expired() {
                return Ok(Report::Killed);
            }
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid == command {
                    return Ok(Report::Exited(as_a_shell_reports(status)));
                }
            }
        }
    }

    /// Carries out the waiting orders. False once `picket exec` has closed the channel.
    fn obey(&mut self, command: Pid) -> bool {
        loop {
            match channel::receive(io::stdin()) {
                Ok((Order::Extend { deadline_ns }, _)) => self.deadline_ns = deadline_ns,
                Ok((Order::Signal(number), _)) => {
                    if let Some(signal) = Signal::from_named_raw(number) {
                        let _ = kill_process(command, signal);
                    }
                }
                Ok((Order::Start { .. }, _)) => return false,
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
    }

    fn expired(&self) -> bool {
        Moment::now() + TIME_TO_KILL >= Moment { nanos: self.deadline_ns }
    }

    /// Until a signal, an order or the deadline.
    fn sleep(&mut self) -> io::Result<()> {
        let at = Duration::from_nanos(self.deadline_ns).saturating_sub(TIME_TO_KILL);
        let it_value = Timespec::try_from(at).map_err(io::Error::other)?;
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once)?;
        let orders = io::stdin();
        let mut sources = [
            PollFd::new(&self.signalled, PollFlags::IN),
            PollFd::new(&self.timer, PollFlags::IN),
            PollFd::new(&orders, PollFlags::IN),
        ];
        match poll(&mut sources, None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let _ = self.signalled.read(&mut [0; 256]);
        Ok(())
    }
}

fn as_a_shell_reports(status: WaitStatus) -> u8 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1)
        as u8
}
