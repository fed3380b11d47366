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
mod timings;

use std::collections::BTreeMap;

use anyhow::Result;

use crate::cases::{CASES, Case};
use crate::proxies::Proxy;
use crate::report::{Figures, Row};
use crate::rig::{Rig, setting};

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [role, folder] = words.as_slice()
        && role == "--origin"
    {
        return origin::serve(folder.as_ref());
    }
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let rig = Rig::start()?;
    let mut rows = Vec::new();
    for case in CASES.iter().filter(|case| wanted(case.name)) {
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

/// Rounds are interleaved, so that a change in the machine's speed falls on every proxy alike.
fn measure(rig: &Rig, case: &Case) -> Result<BTreeMap<Proxy, Figures>> {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..setting("ROUNDS", 5) {
        for proxy in case.peers.iter().chain([&Proxy::Picket]).filter(|proxy| proxy.is_at_hand()) {
            let running = proxy.start(rig, case)?;
            load::run(rig, case, &running, 1)?;
            let before = running.process.cpu()?;
            let requests = load::run(rig, case, &running, setting("SECONDS_A_ROUND", 2))?;
            let micros = (running.process.cpu()? - before).as_secs_f64() * 1e6 / requests as f64;
            eprintln!("{}: {}: {micros:.1} µs, {requests} requests", case.name, proxy.name());
            samples
                .entry(*proxy)
                .or_default()
                .push(Figures { micros, megabytes: running.process.peak_megabytes()? });
        }
    }
    Ok(samples.into_iter().map(|(proxy, samples)| (proxy, Figures::median(samples))).collect())
}
