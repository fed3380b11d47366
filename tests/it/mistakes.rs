//! A newcomer's likely mistakes. Each message must name the cause and the way out.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::support::http::Call;
use crate::support::picket::{Finished, Site};

/// Nothing here gets as far as the resource or the application.
const CONFIG: &str = "
service: reporter
app: { url: 'http://$IP:27421' }
leases:
  leader: {}
  accounts: { shards: 4 }
resources:
  reports: { url: 'http://$IP:27420', lease: leader, fence: gate }
  ledger:
    { url: 'http://$IP:27422', lease: accounts, route: '/{id}', key: path.id, fence: gate, listen: '$IP:27423' }
operations:
  revise: { input: { route: 'PUT /{id}' }, owner: { lease: accounts, key: path.id } }
";

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[track_caller]
fn assert_fails(finished: Finished, status: i32, parts: &[&str]) {
    assert_eq!(finished.status.code(), Some(status), "{finished:?}");
    assert_says(&finished.stderr, parts);
}

#[tokio::test]
async fn a_port_in_use_is_named_with_the_setting_that_moves_it() {
    let a = Site::new().member("a", CONFIG);
    for (address, setting) in [
        (a.inbound(), "listen.inbound"),
        (a.outbound(), "listen.outbound"),
        (a.api(), "listen.api"),
        (a.admin(), "listen.admin"),
        (a.host.at(27423), "resources.ledger.listen"),
    ] {
        let _taken = TcpListener::bind(address).unwrap();
        assert_fails(a.output(&["run"]).await, 1, &[&address.to_string(), "in use", setting]);
    }
    let (_taken, listen) = (TcpListener::bind(a.inbound()).unwrap(), a.inbound().to_string());
    let upstream = format!("http://{}", a.host.at(27424));
    let gate = a.output(&["gate", "reports", "--listen", &listen, "--upstream", &upstream]).await;
    assert_fails(gate, 1, &["in use", "--listen"]);
}

#[tokio::test]
async fn a_store_url_that_leads_nowhere_is_blamed_on_its_setting() {
    for (url, cause) in [
        ("etcd://$IP:27425", "Connection refused"),
        ("postgres://picket@$IP:27425/leases", "Connection refused"),
        ("sqlite:absent/picket.db", "its folder must exist"),
    ] {
        let a = Site::new().member("a", &format!("{CONFIG}store: '{url}'")).run().await;
        a.wait_for_log("keeps trying").await;
        // The application is down too, and its line has the same cause.
        let log = a.log();
        let line = log.lines().find(|line| line.contains("keeps trying")).unwrap();
        assert_says(line, &["store.url", cause]);
        assert_fails(a.output(&["status"]).await, 1, &["store.url", cause]);
    }
}

#[tokio::test]
async fn a_write_without_its_context_is_told_which_header_to_copy() {
    let a = Site::new().member("a", CONFIG).run().await;
    let reply = Call::new("PUT", &format!("http://{}/7", a.host.at(27423)), "").send().await;
    reply.assert_refused(428, "no-context");
    assert_says(&format!("{reply:?}"), &["Copy the Picket-Context header"]);
}

#[tokio::test]
async fn a_client_that_ignores_the_proxy_is_told_the_other_ways_in() {
    let gate = Site::new().member("gate", CONFIG);
    let upstream = format!("http://{}", gate.host.at(27424));
    let gate = gate.gate("reports", &upstream, &[]).await;
    let reply = Call::new("PUT", &gate.url(), "").send().await;
    reply.assert_refused(428, "unfenced");
    assert_says(&format!("{reply:?}"), &["ignores HTTP_PROXY", "`listen` port"]);
}

#[tokio::test]
async fn a_changed_shard_count_is_refused_with_both_counts() {
    let site = Site::new();
    let a = site.member("a", CONFIG).run().await;
    a.wait_for_log("opened a session").await;
    let b = site.member("b", &CONFIG.replace("shards: 4", "shards: 8"));
    assert_fails(b.output(&["run"]).await, 1, &["4 shards", "8 shards", "new lease name"]);
}

#[tokio::test]
async fn a_state_folder_that_cannot_be_written_is_refused_at_startup() {
    // Not even root can make a file there.
    let a = Site::new().member("a", &format!("{CONFIG}state_dir: /proc"));
    let (listen, upstream) = (a.inbound().to_string(), format!("http://{}", a.host.at(27424)));
    for command in
        [&["run"][..], &["gate", "reports", "--listen", &listen, "--upstream", &upstream]]
    {
        assert_fails(a.output(command).await, 1, &["/proc", "writable", "state_dir"]);
    }
}

#[tokio::test]
async fn a_config_saved_as_utf_16_is_told_only_to_change_its_encoding() {
    let a = Site::new().member("a", "");
    let text = "\u{feff}service: a\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(&a.config, text.collect::<Vec<_>>()).unwrap();
    let finished = a.output(&["check"]).await;
    assert!(!finished.stderr.contains("PICKET_CONFIG"), "{finished:?}");
    assert_fails(finished, 2, &["save the file as UTF-8"]);
}

#[tokio::test]
async fn a_missing_config_is_told_how_to_name_one() {
    let a = Site::new().member("a", "");
    assert_fails(a.output(&["run", "-c", "absent.yaml"]).await, 2, &["absent.yaml", "-c FILE"]);
}

#[tokio::test]
async fn a_script_saved_on_windows_is_not_said_to_be_missing() {
    let site = Site::new();
    let (a, script) = (site.member("a", "{ service: a, leases: { leader: {} } }"), "./worker.sh");
    assert_fails(a.output(&["exec", script]).await, 127, &["No such file"]);
    // Written by another process, since a file that a fork of this one holds open cannot be run.
    a.output(&["exec", "--", "sh", "-c", r"printf '#!/bin/sh\r\n' > worker.sh"]).await;
    fs::set_permissions(site.path().join(script), fs::Permissions::from_mode(0o755)).unwrap();
    assert_fails(a.output(&["exec", script]).await, 127, &["interpreter", "Windows line endings"]);
}
