//! The status for people: short at one shard, and still a screen or two at thousands.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ownership::census::{Census, Holding, LeaseCensus, Liveness, Member, WallTime};

/// A lease with more shards than this gets a line for each holder, and not for each shard.
const SHARDS_LISTED: u32 = 16;
const RANGES_LISTED: usize = 6;
const PROBLEMS_LISTED: usize = 10;

pub fn everything(census: &Census) -> String {
    let mut lines = Vec::new();
    for (name, lease) in &census.leases {
        match lease.shards {
            1 => lines.push(format!("Lease {name}: {}", holder(lease.holding(0)))),
            shards => {
                lines.push(format!("Lease {name}: {} of {shards} shards held", lease.held.len()));
                lines.extend(if shards <= SHARDS_LISTED {
                    by_shard(lease)
                } else {
                    by_holder(lease)
                });
            }
        }
        lines.push(String::new());
    }
    lines.push(format!("Members of {}: {}", census.service, census.members.len()));
    let header = ["MEMBER", "STATE", "RENEWED", "CONTENDS FOR", "ADDRESS", "SESSION"];
    lines.extend(table(header, census.members.iter().map(member)));
    finish(lines, census)
}

/// The holder of one shard of each lease, picked from its shard count.
pub fn owners(census: &Census, pick: impl Fn(u32) -> u32) -> String {
    let lines = census.leases.iter().map(|(name, lease)| {
        let shard = pick(lease.shards);
        format!("Lease {name}, shard {shard}: {}", holder(lease.holding(shard)))
    });
    finish(lines.collect(), census)
}

fn finish(mut lines: Vec<String>, census: &Census) -> String {
    lines.extend(census.problems.iter().take(PROBLEMS_LISTED).map(|it| format!("Problem: {it}")));
    if census.problems.len() > PROBLEMS_LISTED {
        lines.push(format!("{} problems in all; --json lists them", census.problems.len()));
    }
    // Whoever can write to the store chooses these names, and must not steer a terminal with them.
    lines.iter().map(|line| line.replace(char::is_control, "\u{fffd}") + "\n").collect()
}

fn holder(holding: Option<&Holding>) -> String {
    let Some(holding @ Holding { fence, since, .. }) = holding else { return "vacant".into() };
    format!("held by {} under fence {fence} since {since} ({})", who(holding), ago(*since))
}

fn who(holding: &Holding) -> String {
    match holding.state {
        Liveness::Live => holding.member.clone(),
        _ => format!("{} (silent)", holding.member),
    }
}

fn by_shard(lease: &LeaseCensus) -> Vec<String> {
    let rows = (0..lease.shards).map(|shard| match lease.holding(shard) {
        Some(it) => [shard.to_string(), who(it), it.fence.to_string(), ago(it.since)],
        None => [shard.to_string(), "(vacant)".into(), String::new(), String::new()],
    });
    table(["SHARD", "MEMBER", "FENCE", "GRANTED"], rows)
}

fn by_holder(lease: &LeaseCensus) -> Vec<String> {
    let mut holders: BTreeMap<_, Vec<&Holding>> = BTreeMap::new();
    for holding in &lease.held {
        holders.entry((&holding.member, holding.session)).or_default().push(holding);
    }
    let rows = holders.values().filter_map(|held| {
        let last = held.iter().max_by_key(|holding| holding.fence)?;
        let shards: Vec<_> = held.iter().map(|holding| holding.shard).collect();
        let count = held.len().to_string();
        Some([who(last), count, last.fence.to_string(), ago(last.since), ranges(&shards)])
    });
    let is_vacant = |shard: &u32| lease.held.binary_search_by_key(shard, |it| it.shard).is_err();
    let vacant: Vec<_> = (0..lease.shards).filter(is_vacant).collect();
    let last_row = (!vacant.is_empty()).then(|| {
        ["(vacant)".into(), vacant.len().to_string(), String::new(), String::new(), ranges(&vacant)]
    });
    table(["MEMBER", "HOLDS", "NEWEST FENCE", "GRANTED", "SHARDS"], rows.chain(last_row))
}

fn member(member: &Member) -> [String; 6] {
    let state = match member.state {
        Liveness::Live => "live",
        Liveness::Silent => "silent",
        Liveness::Expired => "expired",
    };
    let leases = Vec::from_iter(member.contends.iter().map(String::as_str)).join(",");
    [
        member.member.clone(),
        state.into(),
        ago(member.renewed),
        if leases.is_empty() { "-".into() } else { leases },
        member.address.clone().unwrap_or("-".into()),
        member.session.to_string(),
    ]
}

/// As in `0-3,7,9-12`.
fn ranges(shards: &[u32]) -> String {
    let runs = shards.chunk_by(|shard, next| shard + 1 == *next);
    let mut runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut listed: Vec<_> = runs.by_ref().take(RANGES_LISTED).collect();
    listed.extend(runs.next().map(|_| "...".into()));
    listed.join(",")
}

/// In the two largest units.
fn ago(time: WallTime) -> String {
    let age = humantime::format_duration(Duration::from_secs(time.age().as_secs())).to_string();
    age.split(' ').take(2).chain(["ago"]).collect::<Vec<_>>().join(" ")
}

/// Nothing at all where there are no rows.
fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
        cells.collect::<String>().trim_end().to_owned()
    };
    if rows.len() == 1 { Vec::new() } else { rows.iter().map(line).collect() }
}
