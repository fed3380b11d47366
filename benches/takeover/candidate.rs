//! A process that contends for a lease, and the moments at which its log says so.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub struct Candidate {
    child: Child,
    lines: Receiver<(Instant, String)>,
}

impl Candidate {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            log.lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send((Instant::now(), line)))
        });
        Self { child, lines }
    }

    /// When the next line with `text` came.
    pub fn logs(&self, text: &str) -> Instant {
        let mut passed = String::new();
        while let Ok((at, line)) = self.lines.recv_timeout(Duration::from_secs(90)) {
            if line.to_lowercase().contains(text) {
                return at;
            }
            passed += &(line + "\n");
        }
        panic!("{text:?} was not logged, only:\n{passed}");
    }

    pub fn signal(&self, signal: Signal) -> Instant {
        let now = Instant::now();
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        now
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
