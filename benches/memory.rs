//! Resident memory with many connections, and while a large body passes each way.
//!
//! `CONNECTIONS` (default 10000) and `BODY_MIB` (default 10240) set the sizes.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/support/process.rs"]
mod process;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/support/wait.rs"]
mod wait;

/// What `wait` needs of the tests' own module.
mod store {
    pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);
}

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use self::process::Process;

const HOST: &str = "127.74.10.1";
const BLOCK: usize = 1 << 18;

fn setting(name: &str, default: u64) -> Result<u64> {
    env::var(name).map_or(Ok(default), |it| it.parse()).context(format!("{name} must be a number"))
}

/// Sends a message with a body of `length` bytes.
fn send(stream: &mut TcpStream, start: &str, length: u64) -> io::Result<()> {
    stream.write_all(format!("{start}\r\nContent-Length: {length}\r\n\r\n").as_bytes())?;
    io::copy(&mut BufReader::with_capacity(BLOCK, io::repeat(0).take(length)), stream).map(drop)
}

/// Reads one message, and gives its first line and the length of its body.
fn receive(stream: &TcpStream) -> Result<(String, u64)> {
    let mut reader = BufReader::with_capacity(BLOCK, stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: "));
    let length = length.context("the connection has ended")?.parse()?;
    Ok((head[0].clone(), io::copy(&mut reader.take(length), &mut io::sink())?))
}

/// Answers `PUT /N` with N bytes.
fn serve(mut stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let (start, _) = receive(&stream)?;
        let length = start.split([' ', '/']).nth(2).context("no path")?.parse()?;
        send(&mut stream, "HTTP/1.1 200 OK", length)?;
    }
}

fn call(port: u16, up: u64, down: u64) -> Result<TcpStream> {
    let mut stream = TcpStream::connect((HOST, port))?;
    stream.set_nodelay(true)?;
    send(&mut stream, &format!("PUT /{down} HTTP/1.1\r\nHost: server"), up)?;
    let (status, length) = receive(&stream)?;
    ensure!(status.contains(" 200 ") && length == down, "{status}, with {length} bytes");
    Ok(stream)
}

/// A fresh sidecar, which stamps on port 27430 and admits on 27410.
async fn start(folder: &std::path::Path, server: SocketAddr) -> Result<Process> {
    let config = format!(
        "service: memory\napp: {{ url: 'http://{server}' }}\n\
         listen: {{ inbound: '{HOST}:27410', outbound: '{HOST}:27411', api: '{HOST}:27412', admin: '{HOST}:27413' }}\n\
         leases: {{ leader: {{ pin: process }}, work: {{ budget: {{ operation: 1h }} }} }}\n\
         resources: {{ r: {{ url: 'http://{server}', listen: '{HOST}:27430', lease: leader, fence: resource }} }}\n\
         operations: {{ put: {{ input: {{ route: 'PUT /{{n}}' }}, owner: {{ lease: work }} }} }}\n"
    );
    fs::write(folder.join("picket.yaml"), config)?;
    let mut command = process::command(env!("CARGO_BIN_EXE_picket"));
    let sidecar = Process::spawn(command.arg("run").current_dir(folder), &folder.join("picket"));
    let serves = async || call(27410, 0, 0).and(call(27430, 0, 0)).is_ok();
    wait::wait_until("the sidecar to serve", serves).await;
    Ok(sidecar)
}

fn peak_mib(sidecar: &Process) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", sidecar.pid().as_raw_nonzero()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (connections, mib) = (setting("CONNECTIONS", 10_000)?, setting("BODY_MIB", 10_240)?);
    picket::http::raise_file_limit();
    let listener = TcpListener::bind((HOST, 0))?;
    let server = listener.local_addr()?;
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(thread::spawn(|| serve(stream))));
    });

    println!("| Peak resident memory | Stamping | Admitting |\n| --- | ---: | ---: |");
    for (name, count, up, down) in [
        ("At rest".to_owned(), 0, 0, 0),
        (format!("{connections} open connections, after a request each"), connections, 0, 0),
        (format!("An upload of {mib} MiB"), 1, mib << 20, 0),
        (format!("A download of {mib} MiB"), 1, 0, mib << 20),
    ] {
        let mut row = format!("| {name} |");
        for port in [27430, 27410] {
            let folder = tempfile::tempdir()?;
            let sidecar = start(folder.path(), server).await?;
            let open: Result<Vec<_>> = (0..count).map(|_| call(port, up, down)).collect();
            let _open =
                open.context("a call failed; is `ulimit -Hn` over twice CONNECTIONS plus 64?")?;
            row += &format!(" {:.1} MiB |", peak_mib(&sidecar)?);
        }
        println!("{row}");
    }
    Ok(())
}
