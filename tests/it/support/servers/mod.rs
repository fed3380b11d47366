//! Real etcd, PostgreSQL, Kubernetes and OpenSearch servers on loopback, for tests and benchmarks.

mod etcd;
mod kubernetes;
mod opensearch;
mod pki;
mod postgres;

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

pub use self::etcd::Etcd;
pub use self::kubernetes::Kubernetes;
pub use self::opensearch::OpenSearch;
pub use self::pki::Pki;
pub use self::postgres::Postgres;

/// A server process that can be stopped, frozen and started again, and that ends with its owner.
pub struct Daemon {
    command: Vec<String>,
    log: PathBuf,
    child: Option<Child>,
    kill: Signal,
}

impl Daemon {
    /// `command` is split at white space.
    pub fn spawn(command: &str, log: PathBuf, kill: Signal) -> Self {
        let command = command.split_whitespace().map(str::to_owned).collect();
        let mut daemon = Self { command, log, child: None, kill };
        daemon.start();
        daemon
    }

    pub fn start(&mut self) {
        assert!(self.child.is_none(), "it runs already");
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).args(&self.command).current_dir("/");
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.child = Some(command.spawn().unwrap());
    }

    /// Ends it as a crash would.
    pub fn stop(&mut self) {
        self.thaw();
        if let Some(mut child) = self.child.take() {
            let _ = kill_process(Pid::from_child(&child), self.kill);
            child.wait().unwrap();
        }
    }

    pub fn freeze(&self) {
        self.signal_with_children(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal_with_children(Signal::CONT);
    }

    fn signal_with_children(&self, signal: Signal) {
        let Some(child) = &self.child else { return };
        let _ = kill_process(Pid::from_child(child), signal);
        let parent = child.id().to_string();
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
            if stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(1)) == Some(&parent)
            {
                let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
                let _ = pid.and_then(Pid::from_raw).map(|pid| kill_process(pid, signal));
            }
        }
    }

    pub fn wait_until(&mut self, mut ready: impl FnMut() -> bool) {
        let started = Instant::now();
        while !ready() {
            let running = self.child.as_mut().unwrap().try_wait().unwrap().is_none();
            if !running || started.elapsed() > Duration::from_secs(120) {
                self.child.take_if(|_| !running);
                panic!(
                    "{:?} is not ready (tests/setup installs it):\n{}",
                    self.command,
                    self.log()
                );
            }
            std::thread::sleep(Duration::from_millis(50).max(started.elapsed() / 20));
        }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A free port below the kernel's own range, so that it is still free after a restart.
pub fn lasting_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..19_000).into());
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Arguments for `setpriv`, for a server that refuses to run as root.
fn not_as_root() -> &'static str {
    if geteuid().is_root() { "--reuid nobody --regid nogroup --clear-groups" } else { "" }
}

/// A folder that a server can use under another user.
fn open_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

/// The command whose words are those of `line`.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir("/").stdin(Stdio::null());
    command
}

/// The standard output of a success, or else the standard error.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; run tests/setup"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
