//! The processes of a run. The proxy under test has one core, and everything else another.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

pub const ORIGIN: u16 = 17_400;
pub const ORIGIN_TLS: u16 = 17_401;
/// Picket's. The peers have the ports after it.
pub const PROXY: u16 = 17_402;

#[derive(Clone, Copy)]
pub enum Core {
    Others = 0,
    Proxy = 1,
}

pub struct Rig {
    pub key: rcgen::KeyPair,
    folder: TempDir,
    _origin: Process,
}

/// Killed when dropped.
pub struct Process(pub Child);

pub fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).ok().and_then(|text| text.parse().ok()).unwrap_or(default)
}

pub fn on(core: Core, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &(core as u8).to_string()]).arg(program.as_ref()).stdin(Stdio::null());
    command
}

impl Rig {
    pub fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate =
            rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?.self_signed(&key)?;
        std::fs::write(folder.path().join("cert.pem"), certificate.pem())?;
        std::fs::write(folder.path().join("key.pem"), key.serialize_pem())?;
        std::fs::write(folder.path().join("public.pem"), key.public_key_pem())?;
        let origin = Process(
            on(Core::Others, std::env::current_exe()?)
                .arg("--origin")
                .arg(folder.path())
                .spawn()?,
        );
        wait_for_port(ORIGIN)?;
        Ok(Self { key, folder, _origin: origin })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        std::fs::write(self.path(name), content)?;
        Ok(self.path(name))
    }
}

impl Process {
    pub fn cpu(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            // A helper thread may end between the listing and the read.
            let stat =
                std::fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanos += stat.split(' ').next().and_then(|field| field.parse().ok()).unwrap_or(0);
        }
        Ok(Duration::from_nanos(nanos))
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .context("the process has ended")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        ensure!(start.elapsed() < Duration::from_secs(30), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn wait_for_port(port: u16) -> Result<()> {
    wait_for(&format!("port {port}"), || TcpStream::connect(address(port)).ok().map(drop))
}

/// The first line of JSON in the answer, and the connection, which is still open.
pub fn call(port: u16, method_and_path: &str, body: &str) -> Result<(Value, TcpStream)> {
    let mut stream = TcpStream::connect(address(port))?;
    stream.write_all(
        format!("{method_and_path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .as_bytes(),
    )?;
    let line =
        BufReader::new(&stream).lines().map_while(Result::ok).find(|line| line.starts_with('{'));
    Ok((serde_json::from_str(&line.context("the answer holds no JSON")?)?, stream))
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
