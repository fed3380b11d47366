//! The load: wrk for HTTP/1.1, and h2load for HTTP/2 and for fixed rates. Any error fails the run.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::cases::{Case, Traffic, Way};
use crate::proxies::Running;
use crate::rig::{Core, ORIGIN, Process, Rig, address, on};
use crate::service::FIXED_KEY;

/// load.lua puts a new number of the same length in its place, in each request.
const SERIAL: &str = "@@@@@@@@@@@@@@@@@@";
const NOBODY: u32 = 65_534;

/// A shared machine's speed changes by a quarter from one second to the next. Turns this short
/// spread that over all proxies alike.
const TURN: Duration = Duration::from_millis(50);

/// Loads the proxies in turns, each for `seconds` in all. Returns the requests that each answered.
pub fn run(rig: &Rig, case: &Case, proxies: &[Running], seconds: u64) -> Result<Vec<u64>> {
    let start = |proxy| {
        let mut command = command(rig, case, proxy, seconds * proxies.len() as u64)?;
        let load = Process(command.stdout(Stdio::piped()).spawn()?);
        take_turn(&load).map(|()| load)
    };
    let mut loads = proxies.iter().map(start).collect::<Result<Vec<_>>>()?;
    let mut is_running = true;
    while std::mem::take(&mut is_running) {
        for load in &mut loads {
            if load.0.try_wait()?.is_none() {
                take_turn(load)?;
                is_running = true;
            }
        }
    }
    let count = |mut load: Process| {
        let text = std::io::read_to_string(load.0.stdout.take().expect("it is piped"))?;
        if case.traffic.is_http2() { answered_by_h2load(&text) } else { answered_by_wrk(&text) }
    };
    loads.into_iter().map(count).collect::<Result<_>>().context(case.name)
}

fn take_turn(load: &Process) -> Result<()> {
    let pid = Pid::from_child(&load.0);
    kill_process(pid, Signal::CONT)?;
    std::thread::sleep(TURN);
    Ok(kill_process(pid, Signal::STOP)?)
}

fn command(rig: &Rig, case: &Case, proxy: &Running, seconds: u64) -> Result<Command> {
    if !case.traffic.is_http2() {
        return wrk(rig, case, proxy, seconds);
    }
    let mut command = h2load(proxy.port, seconds);
    command.args(["-c8", "-m8"]);
    if case.traffic == Traffic::Grpc {
        let message = rig.write(
            &format!("message-{}", proxy.port),
            [&[0, 0, 0, 1, 0][..], &[b'x'; 256]].concat(),
        )?;
        command
            .args(["-H", "content-type: application/grpc", "-H", "te: trailers", "-d"])
            .arg(message);
    }
    Ok(command)
}

fn wrk(rig: &Rig, case: &Case, proxy: &Running, seconds: u64) -> Result<Command> {
    let origin = if case.way == Way::HttpProxy {
        format!("http://{}", address(ORIGIN))
    } else {
        String::new()
    };
    let (method, key, bytes) = match case.traffic {
        Traffic::LargeGet => ("GET", "large", 0),
        Traffic::Put { bytes } => ("PUT", FIXED_KEY, bytes),
        _ => ("PUT", FIXED_KEY, 256),
    };
    let mut headers = proxy.headers.clone();
    let mut key = key.to_owned();
    match (case.way, case.traffic) {
        (_, Traffic::PutOnNewConnections) => headers.push(("Connection", "close".into())),
        (Way::GateWithEffects, _) => headers.push(("Picket-Effect", format!("effect-{SERIAL}"))),
        (Way::Admission | Way::AdmissionByBody | Way::AdmissionWithJwt | Way::Forwarding, _) => {
            key = format!("account-{SERIAL}")
        }
        _ => {}
    }
    let body = if bytes == 0 { String::new() } else { json_of_size(bytes, &key) };
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let request = format!(
        "{method} {origin}/accounts/{key} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\nContent-Length: {bytes}\r\n{headers}\r\n{body}",
        address(ORIGIN),
    );
    let script = rig.write(&format!("load-{}.lua", proxy.port), include_str!("load.lua"))?;
    let mut wrk = on(Core::Others, "wrk");
    if proxy.port == ORIGIN {
        // The sidecar's own user is not intercepted.
        wrk.uid(NOBODY);
    }
    wrk.args(["-t1", "-c64", "--timeout", "10s", &format!("-d{seconds}"), "-s"]).arg(script);
    wrk.args([&format!("http://{}", address(proxy.port)), "--"]);
    wrk.arg(rig.write(&format!("request-{}", proxy.port), request)?)
        .arg(fastrand::u32(..).to_string());
    Ok(wrk)
}

fn answered_by_wrk(text: &str) -> Result<u64> {
    ensure!(
        !text.contains("Non-2xx") && !text.contains("Socket errors"),
        "some requests failed\n{text}"
    );
    number_before(text, "requests in")
}

/// The key comes last, where it costs most to find.
fn json_of_size(bytes: usize, key: &str) -> String {
    let item = r#"{"sku":"A-1001","count":3},"#;
    let json = format!(
        r#"{{"items":[{}{{}}],"account":"{key}"}}"#,
        item.repeat((bytes - 64) / item.len())
    );
    let padding = " ".repeat(bytes - json.len());
    json + &padding
}

pub fn h2load(port: u16, seconds: u64) -> Command {
    let mut command = on(Core::Others, "h2load");
    command
        .arg(format!("-D{seconds}"))
        .arg(format!("http://{}/accounts/{FIXED_KEY}", address(port)));
    command
}

pub fn answered_by_h2load(text: &str) -> Result<u64> {
    ensure!(
        text.contains(" 0 failed, 0 errored") && text.contains(" 0 3xx, 0 4xx, 0 5xx"),
        "some requests failed\n{text}"
    );
    number_before(text, "succeeded")
}

fn number_before(text: &str, words: &str) -> Result<u64> {
    let before =
        text.split_once(words).and_then(|(before, _)| before.split_whitespace().next_back());
    before
        .and_then(|number| number.parse().ok())
        .filter(|number| *number > 0)
        .with_context(|| format!("no request was answered\n{text}"))
}
