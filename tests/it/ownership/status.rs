//! `picket status`, run as a user runs it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use picket::fence::shard_of;
use picket::ownership::records::{self, SessionId};
use serde_json::{Value, json};

use super::driver::{Member, wait_until};
use crate::support::store::put;

const SETTINGS: &str = "store: {ttl: 1h, renew: 200ms}
leases: {leader: {}, few: {shards: 2, pin: context}, many: {shards: 200, pin: context}}";

fn status(folder: &Path, args: &[&str]) -> Command {
    std::fs::write(folder.join("picket.yaml"), format!("service: shop\n{SETTINGS}")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_picket"));
    command.current_dir(folder).arg("status").args(args);
    command
}

fn printed(folder: &Path, args: &[&str]) -> String {
    let output = status(folder, args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn it_shows_holders_and_fences_briefly_and_never_the_token() {
    let folder = tempfile::tempdir().unwrap();
    assert!(printed(folder.path(), &[]).starts_with("Lease leader: vacant\n"));
    let member = Member::start(folder.path(), "pod-a", SETTINGS);
    wait_until(|| (0..3).map(|lease| member.holds(lease)).eq([1, 2, 200]));
    let fence = |lease: usize, shard| member.ownership.leases[lease].tenure(shard).unwrap().fence;

    let text = printed(folder.path(), &[]);
    assert!(text.contains(&format!("leader: held by pod-a under fence {} since 2", fence(0, 0))));
    assert!(text.contains("many: 200 of 200 shards held") && text.contains("  0-199\n"), "{text}");
    assert!(text.lines().count() < 20, "{text}");

    let all = printed(folder.path(), &["--json"]);
    assert!(!format!("{text}{all}").contains(&member.ownership.token.0));
    let all: Value = serde_json::from_str(&all).unwrap();
    assert_eq!(all["leases"]["many"]["held"][199]["fence"], json!(fence(2, 199)));
    assert_eq!(all["members"][0]["address"], "pod-a:7410");

    let shard = shard_of(b"acme\0account-7", 200);
    let line = printed(folder.path(), &["--key=acme", "--key=account-7", "--lease=many"]);
    let expected =
        format!("Lease many, shard {shard}: held by pod-a under fence {}", fence(2, shard));
    assert!(line.starts_with(&expected) && line.lines().count() == 1, "{line}");
    member.driver.stop().await;
}

#[tokio::test]
async fn it_marks_a_holder_that_has_gone_silent_and_keeps_odd_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let config = picket::config::parse(&format!("service: shop\n{SETTINGS}"), folder.path());
    let store = picket::store::open(&config.unwrap().store, "shop").unwrap();
    let (id, member) = (SessionId(7), "x\u{1b}[2J\ny");
    let session =
        json!({"format": 1, "member": member, "ttl_ms": 8000, "renewal": 1, "token": "t"});
    put(&*store, &records::session_name(id), None, &session.to_string()).await;
    let grant = json!({"format": 1, "member": member, "session": id, "since_ms": u64::MAX});
    put(&*store, &records::shard_name("leader", 0), None, &grant.to_string()).await;
    put(&*store, &records::shard_name("few", 1), None, r#"{"format":2}"#).await;

    let text = printed(folder.path(), &[]);
    assert!(text.contains("held by x\u{fffd}[2J\u{fffd}y (silent) under fence 2"), "{text}");
    assert!(text.contains("Problem: the store's shard record \"few.1\" has format 2"), "{text}");
}

#[test]
fn an_unknown_lease_exits_2_and_names_the_known_ones() {
    let folder = tempfile::tempdir().unwrap();
    let output = status(folder.path(), &["--lease", "jobs"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("leader, few, many"));
}

#[tokio::test]
async fn watching_prints_a_line_at_each_change() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = status(folder.path(), &["--watch", "--json", "--key=k", "--lease=leader"]);
    let mut watcher = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut holders = BufReader::new(watcher.stdout.take().unwrap()).lines().map(|line| {
        let line: Value = serde_json::from_str(&line.unwrap()).unwrap();
        line["leases"]["leader"]["holder"]["member"].clone()
    });
    let mut seen = vec![holders.next()];
    let member = Member::start(folder.path(), "pod-a", SETTINGS);
    seen.push(holders.next());
    member.driver.stop().await;
    seen.push(holders.next());
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    assert_eq!(seen, [json!(null), json!("pod-a"), json!(null)].map(Some));
}
