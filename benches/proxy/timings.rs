//! Figures other than CPU a request. Each gives a few lines of Markdown.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::{CASES, Case, SMALL, Way};
use crate::load;
use crate::proxies::Proxy;
use crate::report::median;
use crate::rig::{Core, Rig, call, output, setting, wait_for};
use crate::service::{Service, held, port};

type Timing = fn(&Rig) -> Result<String>;

pub const ALL: [(&str, Timing); 5] = [
    ("latency", latency),
    ("start and idle", start_and_idle),
    ("local API", local_api),
    ("handoff", handoff),
    ("distinct keys", distinct_keys),
];

fn latency(rig: &Rig) -> Result<String> {
    let mut p99 = [(Proxy::Picket, Vec::new()), (Proxy::Haproxy, Vec::new())];
    let (body, log) = (rig.write("body", [b'x'; 256])?, rig.path("latencies"));
    for _ in 0..setting("ROUNDS", 5) {
        for (proxy, rounds) in &mut p99 {
            let running = proxy.start(rig, &CASES[0])?;
            rig.write("latencies", "")?;
            let mut h2load = load::h2load(running.port, 3);
            h2load.args(["--h1", "-c8", "--rps=250", "-d"]).arg(&body).arg("--log-file").arg(&log);
            load::answered_by_h2load(&output(&mut h2load)?)?;
            let log = std::fs::read_to_string(&log)?;
            let mut micros: Vec<u64> =
                log.lines().filter_map(|line| line.rsplit('\t').next()?.parse().ok()).collect();
            micros.sort_unstable();
            rounds.push(micros[micros.len() * 99 / 100] as f64);
        }
    }
    let [picket, haproxy] = p99.map(|(_, rounds)| median(rounds));
    Ok(format!(
        "- **Latency** of a stamped write at 2,000 a second, p99, end to end: {picket:.0} µs through picket, {haproxy:.0} µs through HAProxy.\n"
    ))
}

fn start_and_idle(rig: &Rig) -> Result<String> {
    let (mut ready, mut leading) = (Vec::new(), Vec::new());
    for _ in 0..11 {
        let (service, start) = (Service::new(rig, Way::ListenPort)?, Instant::now());
        let _process = service.run(0, Core::Proxy, None)?;
        call(port(0, "admin"), "GET /status", "")?;
        ready.push(millis(start.elapsed()));
        wait_for("the lease", || (held(0) == 1).then_some(()))?;
        leading.push(millis(start.elapsed()));
    }
    let idle = |way| {
        let service = Service::new(rig, way)?;
        let process = service.lead(0, Core::Proxy, None)?;
        let (before, span) = (process.cpu()?, Duration::from_secs(10));
        std::thread::sleep(span);
        anyhow::Ok((process.cpu()? - before).as_secs_f64() * 100.0 / span.as_secs_f64())
    };
    Ok(format!(
        "- **Start:** ready after {:.0} ms, and leading on a new SQLite store after {:.0} ms.\n\
         - **Idle:** {:.3}% of a core as a leader, and {:.3}% with 64 shards and an application to probe.\n",
        median(ready),
        median(leading),
        idle(Way::ListenPort)?,
        idle(Way::Admission)?,
    ))
}

fn local_api(rig: &Rig) -> Result<String> {
    let service = Service::new(rig, Way::Admission)?;
    let sidecar = service.lead(0, Core::Proxy, None)?;
    let invoke = time(2000, |n| {
        let (answer, _) = call(
            port(0, "api"),
            "POST /v1/invocations",
            &json!({ "lease": "main", "key": n }).to_string(),
        )?;
        ensure!(answer["context"].is_string(), "{answer}");
        Ok(())
    })?;
    let command = |service: &Service, args: &[&str]| {
        time(11, |_| output(service.command(0, Core::Proxy).args(args)).map(drop))
    };
    let (check, status, rejoin) = (
        command(&service, &["check"])?,
        command(&service, &["status"])?,
        command(&service, &["rejoin"])?,
    );
    drop(sidecar);
    let exec = command(&Service::new(rig, Way::HttpProxy)?, &["exec", "--", "true"])?;
    Ok(format!(
        "- **Local API:** an explicit invocation, on a new connection, takes {invoke:.2} ms.\n\
         - **Commands:** `check` {check:.0} ms, `status` {status:.0} ms, `rejoin` {rejoin:.0} ms, `exec -- true` {exec:.0} ms.\n"
    ))
}

/// The longest that a request takes while its shard, with all the others, moves to a second member.
fn handoff(rig: &Rig) -> Result<String> {
    let mut stalls = Vec::new();
    for _ in 0..11 {
        let service = Service::new(rig, Way::Admission)?;
        let _first = service.lead(0, Core::Proxy, None)?;
        let _second = service.run(1, Core::Others, None)?;
        wait_for("an even spread", || (held(0) == 32 && held(1) == 32).then_some(()))?;
        let done = AtomicBool::new(false);
        stalls.push(std::thread::scope(|scope| {
            let caller = scope.spawn(|| {
                let mut longest = Duration::ZERO;
                while !done.load(Relaxed) {
                    let start = Instant::now();
                    let (answer, _) = call(
                        port(0, "inbound"),
                        &format!("PUT /accounts/{}", fastrand::u32(..)),
                        "",
                    )?;
                    ensure!(answer["code"].is_null(), "{answer}");
                    longest = longest.max(start.elapsed());
                }
                Ok(millis(longest))
            });
            let moved = call(port(0, "api"), "POST /v1/drain", "")
                .and_then(|_| wait_for("the move", || (held(1) == 64).then_some(())));
            done.store(true, Relaxed);
            moved.and(caller.join().expect("the caller does not panic"))
        })?);
    }
    let worst = stalls.iter().copied().fold(0.0, f64::max);
    Ok(format!(
        "- **Graceful handoff** of 32 shards at once, on SQLite: the slowest request takes {:.0} ms (at worst {worst:.0} ms in 11 handoffs).\n",
        median(stalls)
    ))
}

fn distinct_keys(rig: &Rig) -> Result<String> {
    let case = Case { name: "distinct keys", way: Way::Admission, traffic: SMALL, peers: &[] };
    let running = [Proxy::Picket.start(rig, &case)?];
    let first = load::run(rig, &case, &running, 2)?[0];
    let (early, mut keys) = (running[0].peak_megabytes()?, first);
    while keys < setting("KEYS", 10_000_000) {
        keys += load::run(rig, &case, &running, 5)?[0];
    }
    Ok(format!(
        "- **Memory over distinct keys:** {early:.1} MB after {first}, and {:.1} MB after {keys}.\n",
        running[0].peak_megabytes()?
    ))
}

/// The median, in milliseconds.
fn time(repeats: u32, mut work: impl FnMut(u32) -> Result<()>) -> Result<f64> {
    let once = |n| {
        let start = Instant::now();
        work(n).map(|()| millis(start.elapsed()))
    };
    Ok(median((0..repeats).map(once).collect::<Result<_>>()?))
}

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}
