//! CPU a request, for picket and its peers side by side. docs/performance.md has the method.
//!
//! `cargo bench --bench proxy` runs every case and rewrites the table and the chart in docs/.
//! `cargo bench --bench proxy -- WORD…` runs the cases whose names hold a word, and only prints.

mod cases;
mod load;
mod origin;
mod proxies;
mod report;
mod rig;
mod service;
mod timings;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;

use crate::cases::{CASES, Case, Way};
use crate::proxies::{Proxy, Running};
use crate::report::{Figures, Row};
use crate::rig::{Rig, output, setting};

/// Set by the run itself, once it has a network namespace of its own.
const ISOLATED: &str = "BENCH_ISOLATED";

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [role, folder] = words.as_slice()
        && role == "--origin"
    {
        return origin::serve(folder.as_ref());
    }
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let is_isolated = isolate(&words)?;
    let rig = Rig::start()?;
    let mut rows = Vec::new();
    for case in CASES.iter().filter(|case| wanted(case.name)) {
        if case.way == Way::Intercepted && !is_isolated {
            eprintln!("LEFT OUT: interception, which needs root.");
            continue;
        }
        rows.push(Row { case, figures: measure(&rig, case)? });
    }
    let mut text = report::tables(&rows);
    for (name, time) in timings::ALL.iter().filter(|(name, _)| wanted(name)) {
        eprintln!("{name}");
        text += &time(&rig)?;
    }
    println!("{text}");
    if words.is_empty() {
        report::write_docs(&text, &rows)?;
    }
    Ok(())
}

/// As root, starts over in a new network namespace, so that no rule touches the machine's own.
fn isolate(words: &[String]) -> Result<bool> {
    if std::env::var_os(ISOLATED).is_some() {
        return output(Command::new("ip").args(["link", "set", "lo", "up"])).map(|_| true);
    }
    if !rustix::process::geteuid().is_root() {
        return Ok(false);
    }
    let mut again = Command::new("unshare");
    Err(again
        .arg("--net")
        .arg(std::env::current_exe()?)
        .args(words)
        .env(ISOLATED, "")
        .exec()
        .into())
}

/// Each round has fresh processes, and begins with a second's warm-up.
fn measure(rig: &Rig, case: &Case) -> Result<BTreeMap<Proxy, Figures>> {
    let proxies: Vec<_> =
        case.peers.iter().chain([&Proxy::Picket]).filter(|it| it.is_at_hand()).collect();
    let mut rounds = Vec::new();
    for _ in 0..setting("ROUNDS", 5) {
        let running = proxies.iter().map(|it| it.start(rig, case)).collect::<Result<Vec<_>>>()?;
        load::run(rig, case, &running, 1)?;
        let before = running.iter().map(Running::cpu).collect::<Result<Vec<_>>>()?;
        let requests = load::run(rig, case, &running, setting("SECONDS_A_ROUND", 2))?;
        let mut round = BTreeMap::new();
        for (index, proxy) in proxies.iter().enumerate() {
            let (before, after, requests) = (before[index], running[index].cpu()?, requests[index]);
            let [own, elector_micros] =
                [0, 1].map(|it| (after[it] - before[it]).as_secs_f64() * 1e6 / requests as f64);
            let (micros, megabytes) = (own + elector_micros, running[index].peak_megabytes()?);
            eprintln!("{}: {}: {micros:.1} µs, {requests} requests", case.name, proxy.name());
            round.insert(**proxy, Figures { micros, elector_micros, megabytes });
        }
        rounds.push(round);
    }
    // One whole round, since figures from different rounds cannot be compared.
    let ratio =
        |round: &BTreeMap<_, Figures>| round[&Proxy::Picket].micros / round[&Proxy::Haproxy].micros;
    rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    Ok(rounds.swap_remove(rounds.len() / 2))
}
