//! A child process whose output is kept, and that ends with its test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use super::wait::{wait_for, wait_until};

pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// A command that dies with the calling thread, and inherits no proxy or picket variable.
pub fn command(program: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", program]);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_ascii_uppercase();
        if upper.ends_with("_PROXY") || ["PICKET_", "KUBE"].iter().any(|it| upper.starts_with(it)) {
            command.env_remove(name);
        }
    }
    command
}

impl Process {
    /// Starts it in a process group of its own. Its output goes to `FILES.out` and `FILES.log`.
    pub fn spawn(command: &mut Command, files: &Path) -> Self {
        let [stdout, stderr] = ["out", "log"].map(|it| format!("{}.{it}", files.display()).into());
        command.stdin(Stdio::null()).process_group(0);
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// As Ctrl-C at a terminal does.
    pub fn interrupt_group(&self) {
        kill_process_group(self.pid(), Signal::INT).unwrap();
    }

    /// Returns once all of its threads have stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), changes).unwrap();
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// `None` while it runs. It is reaped only on drop, so its id is never another's.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(self.pid()), options).unwrap()?;
        let raw = status.exit_status().map(|code| code << 8).or(status.terminating_signal())?;
        Some(std::os::unix::process::ExitStatusExt::from_raw(raw))
    }

    pub async fn exited(&self) -> ExitStatus {
        wait_for("the process to end", async || self.exit_status()).await
    }

    /// SIGTERM, and then its end.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// SIGKILL for it alone, and then its end.
    pub async fn kill(&self) {
        self.signal(Signal::KILL);
        self.exited().await;
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Its standard error.
    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    pub async fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), async || self.log().contains(text)).await;
    }

    pub async fn wait_for_stdout(&self, text: &str) {
        wait_until(&format!("{text:?} in the output"), async || self.stdout().contains(text)).await;
    }
}

fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(self.pid(), Signal::KILL);
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("---- {} ----\n{}{}", self.stderr.display(), self.stdout(), self.log());
        }
    }
}
