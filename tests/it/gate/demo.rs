//! `picket demo`.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::picket::BINARY;
use crate::support::process::{Process, command};
use crate::support::wait::wait_until;

/// The demo, with a folder for its output and another for its own files.
fn start() -> (Process, [TempDir; 2]) {
    let [output, scratch] = [(); 2].map(|()| TempDir::new().unwrap());
    let mut demo = command(BINARY);
    demo.arg("demo").env("TMPDIR", scratch.path()).env("PICKET_STORE__URL", "not for the demo");
    (Process::spawn(&mut demo, &output.path().join("demo")), [output, scratch])
}

fn processes_in(folder: &Path) -> usize {
    let folders =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|it| it.path().join("cwd").read_link());
    folders.filter(|it| it.starts_with(folder)).count()
}

#[track_caller]
fn assert_clean(scratch: &TempDir) {
    assert_eq!((processes_in(scratch.path()), fs::read_dir(scratch).unwrap().count()), (0, 0));
}

#[tokio::test]
async fn the_demo_shows_both_refusals_and_ends_with_the_ledger_right() {
    let (demo, [_output, scratch]) = start();
    assert!(demo.exited().await.success());
    for told in ["(not-holder)", "(stale-fence)", "The ledger is right"] {
        assert!(demo.stdout().contains(told));
    }
    assert_clean(&scratch);
}

#[tokio::test]
async fn ctrl_c_leaves_nothing_behind_even_while_a_worker_is_frozen() {
    let (demo, [_output, scratch]) = start();
    demo.wait_for_stdout("freeze").await;
    assert_eq!(processes_in(scratch.path()), 6);
    demo.interrupt_group();
    assert_eq!(demo.exited().await.code(), Some(130));
    assert_clean(&scratch);
}

#[tokio::test]
async fn a_killed_demo_takes_its_processes_with_it() {
    let (demo, [_output, scratch]) = start();
    demo.wait_for_stdout("freeze").await;
    demo.kill().await;
    wait_until("its processes to end", async || processes_in(scratch.path()) == 0).await;
}
