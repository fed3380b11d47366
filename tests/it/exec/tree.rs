//! No descendant outlives its tenure.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};

use super::{LEADER, exit_code, member, shell};
use crate::support::picket::{BINARY, Site};
use crate::support::process::{self, Process};
use crate::support::wait::{wait_for, wait_until};

/// Every process of this tree shares one lock, so the lock is free exactly when all are dead. They
/// ignore SIGTERM, leave the session, lose their parents, and one never stops forking.
const TREE: &str = r#"
exec 9>tree.lock
flock -n 9 || echo OVERLAP
trap '' TERM HUP
setsid sleep 200 &
(setsid sh -c 'sleep 200 & sleep 200 &' &)
setsid sh -c 'for i in $(seq 4000); do (sleep 1 &); sleep 0.05; done' &
echo "guardian $PPID"
until [ -e finish ]; do sleep 0.05; done
exit 7
"#;

/// Waits until the tree has been started `runs` times, and returns the latest one's guardian.
async fn started(exec: &Process, runs: usize) -> Pid {
    let guardian = wait_for("the tree to start", async || {
        let output = exec.stdout();
        assert!(!output.contains("OVERLAP"), "it started while an earlier tree lived");
        output.lines().nth(runs - 1)?.strip_prefix("guardian ")?.parse().ok()
    });
    Pid::from_raw(guardian.await).unwrap()
}

fn is_dead(site: &Site) -> bool {
    File::open(site.path().join("tree.lock")).unwrap().try_lock().is_ok()
}

#[tokio::test]
async fn the_commands_exit_ends_its_descendants() {
    let site = Site::new();
    let exec = shell(&member(&site, "a"), &["--restart"], TREE);
    started(&exec, 1).await;
    assert!(!is_dead(&site));
    fs::write(site.path().join("finish"), "").unwrap();
    assert_eq!(exit_code(&exec).await, Some(7));
    assert!(is_dead(&site));
}

#[tokio::test]
async fn a_revocation_ends_the_tree_before_the_next_holder_starts() {
    let site = Site::new();
    let a = member(&site, "a").run().await;
    let first = shell(&a, &[], TREE);
    started(&first, 1).await;
    let second = shell(&member(&site, "b"), &[], TREE);
    assert!(a.output(&["release", "leader"]).await.status.success());
    assert_eq!(exit_code(&first).await, Some(75));
    started(&second, 1).await;
}

#[tokio::test]
async fn a_killed_exec_leaves_nothing_to_the_next_on_the_same_sidecar() {
    let site = Site::new();
    let a = member(&site, "a").run().await;
    let first = shell(&a, &[], TREE);
    started(&first, 1).await;
    let second = shell(&a, &[], TREE);
    first.kill().await;
    started(&second, 1).await;
}

#[tokio::test]
async fn a_kill_of_the_whole_process_group_reaches_those_that_left_it_without_root() {
    let site = Site::new();
    fs::set_permissions(site.path(), fs::Permissions::from_mode(0o777)).unwrap();
    fs::write(site.path().join("picket.yaml"), LEADER).unwrap();
    // Another user may have no way into the build's folder.
    assert!(process::command("cp").arg(BINARY).arg(site.path()).status().unwrap().success());
    let mut command = process::command("setpriv");
    if geteuid().is_root() {
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=KILL"]);
    }
    let script = format!("grep NoNewPrivs /proc/self/status >privileges\n{TREE}");
    command.args(["./picket", "exec", "--", "sh", "-c", &script]).current_dir(site.path());
    let api = member(&site, "unused").api();
    let exec =
        Process::spawn(command.env("PICKET_LISTEN__API", api.to_string()), &site.path().join("a"));
    started(&exec, 1).await;
    kill_process_group(exec.pid(), Signal::KILL).unwrap();
    wait_until("the tree to die", async || is_dead(&site)).await;
    // A setuid descendant could put itself out of reach.
    assert_eq!(fs::read_to_string(site.path().join("privileges")).unwrap(), "NoNewPrivs:\t1\n");
}

#[tokio::test]
async fn a_killed_guardian_leaves_nothing() {
    let site = Site::new();
    let exec = shell(&member(&site, "a"), &[], TREE);
    kill_process(started(&exec, 1).await, Signal::KILL).unwrap();
    assert_eq!(exit_code(&exec).await, Some(1));
    assert!(is_dead(&site));
}

#[tokio::test]
async fn a_frozen_guardian_does_not_outlast_a_revocation() {
    let site = Site::new();
    let a = member(&site, "a").run().await;
    let exec = shell(&a, &[], TREE);
    kill_process(started(&exec, 1).await, Signal::STOP).unwrap();
    a.kill().await;
    assert_eq!(exit_code(&exec).await, Some(75));
    assert!(is_dead(&site));
}

#[tokio::test]
async fn the_tree_of_a_frozen_exec_is_dead_before_another_leads() {
    for own_sidecar in [false, true] {
        let site = Site::new();
        let a = if own_sidecar { member(&site, "a").run().await } else { member(&site, "a") };
        let first = shell(&a, &[], TREE);
        started(&first, 1).await;
        let second = shell(&member(&site, "b"), &[], TREE);
        a.freeze_process(&first);
        started(&second, 1).await;
        first.thaw();
        assert_eq!(exit_code(&first).await, Some(75));
    }
}

#[tokio::test]
async fn restart_runs_a_fresh_tree_after_the_sidecar_was_frozen_or_killed() {
    let site = Site::new();
    let mut a = member(&site, "a").run().await;
    let exec = shell(&a, &["--restart"], &format!("echo $PICKET_FENCE >>fences\n{TREE}"));
    started(&exec, 1).await;
    a.freeze();
    wait_until("the tree to die", async || is_dead(&site)).await;
    a.thaw();
    started(&exec, 2).await;
    a.restart().await;
    started(&exec, 3).await;

    let fences = fs::read_to_string(site.path().join("fences")).unwrap();
    let fences: Vec<u64> = fences.lines().map(|line| line.parse().unwrap()).collect();
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

/// The kernel hangs up on a process group with a stopped member, if the group's last tie to
/// another group of its session dies. The guardian must be no such tie.
#[tokio::test]
async fn ending_the_tree_of_a_frozen_exec_does_not_hang_up_on_its_caller() {
    const CALLER: &str = r#"
"$0" exec -- flock tree.lock sh -c 'touch up; sleep 200' &
until [ -e up ]; do sleep 0.05; done
kill -STOP $!; flock tree.lock sleep 0.3
grep -q "^State:.*stopped" /proc/$!/status || exit
kill -CONT $!
wait $!
"#;
    let site = Site::new();
    let a = member(&site, "a");
    let mut command = process::command("setsid");
    command.args(["--wait", "sh", "-c", CALLER, BINARY]).current_dir(site.path());
    command.env("PICKET_CONFIG", &a.config).env("PICKET_LISTEN__API", a.api().to_string());
    let caller = Process::spawn(&mut command, &site.path().join("caller"));
    assert_eq!(exit_code(&caller).await, Some(75));
}
