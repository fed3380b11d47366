//! The signals that `picket exec` passes on.

use std::io;

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::mpsc;

/// The `si_code` of a signal that a terminal raised.
const SI_KERNEL: i32 = 0x80;

/// SIGHUP is left out under `nohup`, so that the command inherits it ignored.
pub fn handled() -> io::Result<Vec<i32>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let mut signals = vec![SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];
    signals.extend((ignored & (1 << (SIGHUP - 1)) == 0).then_some(SIGHUP));
    Ok(signals)
}

pub struct Signals {
    /// Each signal's number and `si_code`.
    received: mpsc::UnboundedReceiver<(i32, i32)>,
    asked_to_stop: bool,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let mut source = SignalsInfo::<WithRawSiginfo>::new(handled()?)?;
        let (sender, received) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            source.forever().try_for_each(|info| sender.send((info.si_signo, info.si_code)))
        })?;
        Ok(Self { received, asked_to_stop: false })
    }

    /// The next signal for a running command. A terminal signals the whole process group, so the
    /// command has those already, and a second Ctrl-C often means "skip the clean-up".
    pub async fn next_to_pass_on(&mut self) -> i32 {
        loop {
            match self.next().await {
                (SIGINT | SIGQUIT | SIGWINCH, SI_KERNEL) => {}
                (signal, _) => return signal,
            }
        }
    }

    /// The next signal that ends a wait for the lease.
    pub async fn stop_request(&mut self) -> i32 {
        loop {
            if let (signal @ (SIGHUP | SIGINT | SIGQUIT | SIGTERM), _) = self.next().await {
                return signal;
            }
        }
    }

    pub fn asked_to_stop(&self) -> bool {
        self.asked_to_stop
    }

    async fn next(&mut self) -> (i32, i32) {
        let info = self.received.recv().await.expect("the thread runs while we receive");
        self.asked_to_stop |= matches!(info.0, SIGINT | SIGQUIT | SIGTERM);
        info
    }
}
