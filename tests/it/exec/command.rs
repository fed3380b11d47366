//! The command runs as it would without picket: its input, its signals and its status.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use super::{LEADER, exit_code, member, shell};
use crate::support::picket::{BINARY, Site};
use crate::support::process::{self, Process};
use crate::support::wait::pause;

#[tokio::test]
async fn the_status_is_the_one_that_a_shell_would_give() {
    let site = Site::new();
    let a = member(&site, "a");
    for (command, status) in [
        (&["true"][..], 0),
        (&["sh", "-c", "exit 42"], 42),
        (&["sh", "-c", "kill -KILL $$"], 137),
        (&["./a.yaml"], 126),
        (&["no-such-program", "--help"], 127),
    ] {
        let finished = a.output(&[&["exec"], command].concat()).await;
        assert_eq!(finished.status.code(), Some(status), "{command:?}: {finished:?}");
    }
}

#[tokio::test]
async fn the_command_gets_its_fence_and_no_way_round_the_proxy() {
    let site = Site::new();
    let a = (member(&site, "a").env("PGOPTIONS", "-c work_mem=1MB"))
        .env("no_proxy", ".test,example.com")
        .env("NO_PROXY", "*,example.com,10.0.0.0/8")
        .env("no_grpc_proxy", "*")
        .env("grpc_proxy", "http://127.0.0.1:1")
        .env("HTTPS_PROXY", "http://127.0.0.1:1");
    let output = a.output(&["exec", "env"]).await.stdout;
    let variables: HashMap<_, _> = output.lines().filter_map(|it| it.split_once('=')).collect();
    let fence: u64 = variables["PICKET_FENCE"].parse().unwrap();
    assert_eq!(variables["PICKET_SHARD"], "jobs/leader/0");
    assert_eq!(
        variables["PGOPTIONS"],
        format!("-c work_mem=1MB -c picket.shard=jobs/leader/0 -c picket.fence={fence}")
    );
    let proxy = format!("http://{}", a.outbound());
    assert_eq!([variables["http_proxy"], variables["HTTP_PROXY"]], [&proxy; 2]);
    assert_eq!([variables["no_proxy"], variables["NO_PROXY"]], ["example.com,10.0.0.0/8"; 2]);
    assert_eq!(
        [variables["grpc_proxy"], variables["no_grpc_proxy"]],
        [&proxy, variables["no_proxy"]]
    );
    assert_eq!(variables["HTTPS_PROXY"], "http://127.0.0.1:1");
}

#[test]
fn input_reaches_the_command_and_the_output_is_its_alone() {
    let site = Site::new();
    let a = member(&site, "a");
    let mut command = a.command(&["exec", "tr", "a-z", "A-Z"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut exec = command.spawn().unwrap();
    exec.stdin.take().unwrap().write_all(b"quiet").unwrap();
    assert_eq!(exec.wait_with_output().unwrap().stdout, b"QUIET");
}

#[tokio::test]
async fn the_command_reads_a_terminal_and_gets_one_interrupt_for_one_ctrl_c() {
    const TERMINAL: &str = r#"
import os, pty, sys
COMMAND = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("hello", input("name? "), flush=True)
signal.sigwait([signal.SIGINT])
print("twice" if signal.sigtimedwait([signal.SIGINT], 0.5) else "once")
"""
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [sys.argv[1], "exec", "--", sys.executable, "-c", COMMAND])
for wanted, keys in (b"name? ", b"tty\n"), (b"hello tty", b"\x03"), (b"ce\r\n", b""):
    seen = b""
    while wanted not in seen:
        seen += os.read(terminal, 1024)
    os.write(terminal, keys)
print(seen.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
    let site = Site::new();
    let a = member(&site, "a");
    let mut command = process::command("/usr/bin/python3");
    command.args(["-c", TERMINAL, BINARY]).env("PICKET_CONFIG", &a.config);
    command.env("PICKET_LISTEN__API", a.api().to_string());
    let session = Process::spawn(&mut command, &site.path().join("terminal"));
    assert_eq!(exit_code(&session).await, Some(0));
    assert!(session.stdout().contains("once"));
}

#[tokio::test]
async fn signals_are_passed_on_and_the_lease_is_kept_through_the_shutdown() {
    let site = Site::new();
    let script = "trap 'echo poked' USR1; trap 'echo leaving' TERM
                  echo up; until [ -e finish ]; do sleep 0.05; done; exit 3";
    let exec = shell(&member(&site, "a"), &["--restart"], script);
    exec.wait_for_stdout("up").await;
    for (signal, word) in [(Signal::USR1, "poked"), (Signal::TERM, "leaving")] {
        exec.signal(signal);
        exec.wait_for_stdout(word).await;
    }
    let other = member(&site, "b").output(&["exec", "--no-wait", "echo", "ran"]).await;
    assert_eq!((other.status.code(), &*other.stdout), (Some(75), ""));

    fs::write(site.path().join("finish"), "").unwrap();
    assert_eq!(exit_code(&exec).await, Some(3));
    assert_eq!(
        member(&site, "c").output(&["exec", "--no-wait", "echo", "ran"]).await.stdout,
        "ran\n"
    );
}

#[tokio::test]
async fn a_standby_runs_nothing_and_ends_on_sigterm() {
    let site = Site::new();
    let leader = shell(&member(&site, "a"), &[], "echo up; sleep 200");
    leader.wait_for_stdout("up").await;
    let b = member(&site, "b");
    let standby = shell(&b, &[], "echo up");
    standby.wait_for_log("waiting for the lease").await;
    standby.signal(Signal::USR1);
    pause().await;
    assert_eq!(standby.terminate().await.code(), Some(143));
    assert_eq!(standby.stdout(), "");
}

#[tokio::test]
async fn the_sidecar_of_another_service_is_not_used() {
    let site = Site::new();
    let other = site.member("other", &LEADER.replace("jobs", "others")).run().await;
    let a = member(&site, "a").env("PICKET_LISTEN__API", other.api());
    let finished = a.output(&["exec", "printenv", "PICKET_SHARD"]).await;
    assert_eq!(finished.stdout, "jobs/leader/0\n", "{finished:?}");
}

#[tokio::test]
async fn a_lease_that_is_unclear_or_unfit_is_refused_with_the_choices() {
    let site = Site::new();
    let a =
        site.member("a", "service: jobs\nleases: { day: {}, night: {}, keys: { pin: context } }");
    for flags in [&[][..], &["--lease", "keys"], &["--lease", "nope"]] {
        let finished = a.output(&[&["exec"], flags, &["true"]].concat()).await;
        assert_eq!(finished.status.code(), Some(2));
        assert!(finished.stderr.contains("day, night"), "{finished:?}");
    }
    let chosen = a.output(&["exec", "--lease", "night", "printenv", "PICKET_SHARD"]).await;
    assert_eq!(chosen.stdout, "jobs/night/0\n");
}
