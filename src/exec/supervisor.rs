//! One tenure's run of the command, as `picket exec` sees it.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, bail};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::channel::{self, Order, Report};
use super::hold::{Hold, News};
use super::signals::Signals;
use super::{guardian, tree};
use crate::clock::Moment;

pub enum Ending {
    Exited(u8),
    Revoked(String),
}

/// Returns once the command's whole tree is dead.
pub async fn run(
    command: &[OsString],
    variables: Vec<(&str, String)>,
    mut deadline: Moment,
    mut hold: Hold,
    signals: &mut Signals,
) -> anyhow::Result<Ending> {
    let mut guardian = Guardian::start(command, variables, deadline, &hold)
        .context("cannot start the command's guardian")?;
    let mut revoked = None;
    let report = loop {
        tokio::select! {
            biased;
            news = hold.news(), if revoked.is_none() => match news {
                News::Renewed(until) => {
                    deadline = until;
                    guardian.order(Order::Extend { deadline_ns: until.nanos });
                }
                News::Revoked(reason) => {
                    revoked = Some(reason);
                    guardian.dismiss();
                }
            },
            report = guardian.report() => break report,
            signal = signals.next_to_pass_on() => guardian.order(Order::Signal(signal)),
            () = tokio::time::sleep(deadline - Moment::now()), if revoked.is_none() => {
                revoked = Some("expired".into());
                guardian.dismiss();
            }
        }
    };
    guardian.dismiss();
    let status = guardian.process.wait()?;
    match report {
        Ok(Report::Exited(status)) if status == 0 || revoked.is_none() => {
            Ok(Ending::Exited(status))
        }
        Ok(Report::Exited(_) | Report::Killed) => {
            Ok(Ending::Revoked(revoked.unwrap_or("expired".into())))
        }
        Ok(Report::NotStarted { status, error }) => {
            tracing::error!("cannot run {:?}: {error}", command[0]);
            Ok(Ending::Exited(status))
        }
        Err(_) => {
            tree::kill_descendants();
            bail!("ended the command, because its guardian died ({status})")
        }
    }
}

struct Guardian {
    process: Child,
    socket: UnixStream,
}

impl Guardian {
    fn start(
        command: &[OsString],
        variables: Vec<(&str, String)>,
        deadline: Moment,
        hold: &Hold,
    ) -> io::Result<Self> {
        tree::adopt_orphans()?;
        let (ours, theirs) = channel::pair()?;
        let start = Order::Start { deadline_ns: deadline.nanos };
        channel::send(&ours, &start, &[io::stdin().as_fd(), hold.socket()])?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        let socket = UnixStream::from_std(ours.into())?;
        // A name of its own keeps it out of a `killall picket`.
        let process = Command::new("/proc/self/exe")
            .arg0(guardian::NAME)
            .args(["guardian", "--"])
            .args(command)
            .envs(variables)
            .stdin(theirs)
            .spawn()?;
        Ok(Self { process, socket })
    }

    /// An order that is lost leaves an earlier deadline in force, which is safe.
    fn order(&self, order: Order) {
        let _ = channel::send(&self.socket, &order, &[]);
        self.thaw();
    }

    fn dismiss(&self) {
        let _ = shutdown(&self.socket, Shutdown::Write);
        self.thaw();
    }

    fn thaw(&self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::CONT);
    }

    async fn report(&self) -> io::Result<Report> {
        let receive =
            || self.socket.async_io(Interest::READABLE, || channel::receive(&self.socket));
        let (report, _) = match receive().await {
            // The kernel says this once, ahead of the report, if an order was left unread.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => receive().await,
            other => other,
        }?;
        Ok(report)
    }
}
