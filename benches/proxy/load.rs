//! The load: wrk for HTTP/1.1, and h2load for HTTP/2 and for fixed rates. Any error fails the run.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, ensure};

use crate::cases::{Case, Traffic, Way};
use crate::proxies::Running;
use crate::rig::{Core, ORIGIN, PROXY, Rig, address, on, output};
use crate::service::FIXED_KEY;

/// load.lua puts a new number of the same length in its place, in each request.
const SERIAL: &str = "@@@@@@@@@@@@@@@@@@";
const NOBODY: u32 = 65_534;

/// Returns the number of requests answered.
pub fn run(rig: &Rig, case: &Case, proxy: &Running, seconds: u64) -> Result<u64> {
    match case.traffic {
        Traffic::Http2Get => h2load(PROXY, seconds, &["-c8", "-m8"]),
        Traffic::Grpc => {
            let message = rig.write("message", [&[0, 0, 0, 1, 0][..], &[b'x'; 256]].concat())?;
            h2load(
                PROXY,
                seconds,
                &[
                    "-c8",
                    "-m8",
                    "-H",
                    "content-type: application/grpc",
                    "-H",
                    "te: trailers",
                    "-d",
                    &message.to_string_lossy(),
                ],
            )
        }
        _ => wrk(rig, case, proxy, seconds),
    }
}

fn wrk(rig: &Rig, case: &Case, proxy: &Running, seconds: u64) -> Result<u64> {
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
    let script = rig.write("load.lua", include_str!("load.lua"))?;
    let (mut wrk, mut port) = (on(Core::Others, "wrk"), PROXY);
    if proxy.is_intercepted {
        // The sidecar's own user is not redirected.
        wrk.uid(NOBODY);
        port = ORIGIN;
    }
    wrk.args(["-t1", "-c64", "--timeout", "10s", &format!("-d{seconds}"), "-s"]).arg(script);
    let text = output(
        wrk.arg(format!("http://{}", address(port)))
            .arg("--")
            .arg(rig.write("request", request)?)
            .arg(fastrand::u32(..).to_string()),
    )?;
    ensure!(
        !text.contains("Non-2xx") && !text.contains("Socket errors"),
        "{}: some requests failed\n{text}",
        case.name
    );
    number_before(&text, "requests in")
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

pub fn h2load(port: u16, seconds: u64, flags: &[&str]) -> Result<u64> {
    let url = format!("http://{}/accounts/{FIXED_KEY}", address(port));
    let text = output(on(Core::Others, "h2load").args(flags).arg(format!("-D{seconds}")).arg(url))?;
    ensure!(
        text.contains(" 0 failed, 0 errored") && text.contains(" 0 3xx, 0 4xx, 0 5xx"),
        "some requests failed\n{text}"
    );
    number_before(&text, "succeeded")
}

fn number_before(text: &str, words: &str) -> Result<u64> {
    let before =
        text.split_once(words).and_then(|(before, _)| before.split_whitespace().next_back());
    before
        .and_then(|number| number.parse().ok())
        .filter(|number| *number > 0)
        .with_context(|| format!("no request was answered\n{text}"))
}
