//! Real clients get the same results through picket as without it.
//!
//! Each program in tests/clients takes ways, written `ADDRESS` or `ADDRESS,PROXY`, and prints one
//! line of results for each.

use super::*;
use crate::support::process::{Process, command};
use crate::support::resource::{Resource, answer};
use crate::support::servers::Pki;

const PYTHON: &str = "../../target/clients/bin/python";

fn spawn(site: &Site, name: &str, program: &[&str], arguments: &[String]) -> Process {
    let mut command = command(program[0]);
    command.args(&program[1..]).args(arguments);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients"));
    Process::spawn(&mut command, &site.path().join(name))
}

fn way(legs: &Legs, leg: Leg) -> String {
    match leg {
        Proxy | Connect => format!("{},{}", legs.server, legs.address(leg)),
        _ => legs.address(leg).to_string(),
    }
}

async fn lines(process: Process) -> Vec<String> {
    assert!(process.exited().await.success());
    process.stdout().lines().map(String::from).collect()
}

/// Returns the results, which are the same on every leg but those `left_out`.
async fn compare(legs: &Legs, program: &[&str], left_out: &[Leg]) -> String {
    let used = Vec::from_iter(LEGS.into_iter().filter(|leg| !left_out.contains(leg)));
    let ways = [legs.server.to_string()].into_iter().chain(used.iter().map(|leg| way(legs, *leg)));
    let results = lines(spawn(&legs.site, "client", program, &Vec::from_iter(ways))).await;
    assert_eq!(results.len(), 1 + used.len());
    for (leg, result) in used.iter().zip(&results[1..]) {
        assert_eq!(*result, results[0], "{program:?} on {leg:?}");
    }
    results[0].clone()
}

#[tokio::test]
async fn curl_requests_fetch_and_java_see_no_difference() {
    let server = Resource::start().await;
    server.answer_with(|arrival| {
        let status = arrival.path()[1..].parse().unwrap();
        let echo =
            [format!("{} {} ", arrival.method, arrival.target).as_bytes(), &arrival.body].concat();
        let mut answer =
            answer(status, if matches!(status, 204 | 304) { Vec::new() } else { echo });
        for (name, value) in
            [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("location", "/200?moved")]
        {
            answer.headers_mut().append(name, value.parse().unwrap());
        }
        Some(answer)
    });
    let legs = Legs::to(server.address).await;
    for (program, left_out) in [
        (&["./curl.sh", "--http1.1"][..], &[Connect][..]),
        (&["./curl.sh", "--http2", "--proxytunnel"], &[Proxy]),
        (&[PYTHON, "with_requests.py"], &[Connect]),
        // Node's fetch has no setting for a proxy.
        (&["node", "fetch.mjs"], &[Proxy, Connect]),
        (&["java", "Client.java"], &[Connect]),
    ] {
        let results = compare(&legs, program, left_out).await;
        for part in ["204", "304", "404", "b=2", "GET /200?moved", "2000009"] {
            assert_has(&results, part);
        }
    }
}

async fn serve(script: &str, address: String) -> Process {
    let site = Site::new();
    let server = spawn(&site, "server", &[PYTHON, script, "serve"], &[address]);
    server.wait_for_stdout("ready").await;
    server
}

async fn python_server(script: &str) -> (Legs, Process, Host) {
    let host = Host::new();
    let server = serve(script, host.at(27420).to_string()).await;
    (Legs::to(host.at(27420)).await, server, host)
}

/// Opens a stream on each guarded leg, revokes the leases, and gives how each stream ended.
async fn revoke_streams(legs: &Legs, script: &str) -> Vec<String> {
    let ways = [ListenPort, Connect, Gate, Admitted, Forwarded].map(|leg| way(legs, leg));
    let client = spawn(&legs.site, "holder", &[PYTHON, script, "hold"], &ways);
    client.wait_for_stdout("open").await;
    let _blocked = legs.block_store();
    let ends = lines(client).await.split_off(1);
    assert_eq!(ends.len(), ways.len());
    ends
}

#[tokio::test]
async fn grpc_works_on_every_leg_and_learns_of_refusals_and_revocation() {
    let (legs, _server, _host) = python_server("with_grpc.py").await;
    let results = compare(&legs, &[PYTHON, "with_grpc.py", "call"], &[Proxy]).await;
    for part in ["2000000", "33000", "NOT_FOUND: no such thing", "PERMISSION_DENIED: not you"] {
        assert_has(&results, part);
    }
    let unstamped = [legs.gate.inbound().to_string()];
    let refused =
        lines(spawn(&legs.site, "refused", &[PYTHON, "with_grpc.py", "call"], &unstamped));
    assert_eq!(refused.await[0].matches("FAILED_PRECONDITION: unfenced").count(), 6);
    for end in revoke_streams(&legs, "with_grpc.py").await {
        assert!(
            ["INTERNAL", "UNAVAILABLE", "CANCELLED"].iter().any(|it| end.contains(it)),
            "{end}"
        );
    }
}

#[tokio::test]
async fn grpc_works_over_tls_from_callers_between_members_and_to_a_resource_or_a_gate() {
    let (pki, host) = (Pki::create(), Host::new());
    let (plain, secure) = (host.at(27420), host.at(27421));
    let over_tls = |address: SocketAddr| format!("{address}@{}", pki.file(""));
    let script = "with_grpc.py";
    let _servers = tokio::join!(serve(script, plain.to_string()), serve(script, over_tls(secure)));
    let listen = format!("listen: {{ {} }}", tls::block(&pki, "server"));
    let legs = Legs::with(plain, &listen).await;

    let (gate, tls) = (legs.site.member("tls-gate", ""), tls::block(&pki, "client"));
    let yaml = format!(
        "service: tls\nleases: {{ leader: {{}} }}\nresources:\n  \
         direct: {{ url: 'https://{secure}', listen: '$IP:27430', lease: leader, fence: resource, {tls} }}\n  \
         gated: {{ url: 'https://{}', listen: '$IP:27431', lease: leader, fence: gate, {tls} }}\n",
        gate.inbound()
    );
    gate.write_config(&format!("{yaml}{listen}"));
    let _gate = gate.gate("gated", &format!("http://{plain}"), &[]).await;
    let member = legs.site.member("tls", &yaml).run().await;
    member.wait_for_fence("leader", 0).await;

    let mut ways = [secure, legs.address(Admitted), legs.address(Forwarded)].map(over_tls).to_vec();
    ways.extend([27430, 27431].map(|port| member.host.at(port).to_string()));
    let results = lines(spawn(&legs.site, "client", &[PYTHON, script, "call"], &ways)).await;
    assert_has(&results[0], "(2000000, 33000)");
    assert_eq!(results, [results[0].as_str(); 5]);
}

#[tokio::test]
async fn websockets_work_on_every_leg_and_end_abnormally_on_revocation() {
    let (legs, _server, _host) = python_server("with_websockets.py").await;
    let results = compare(&legs, &[PYTHON, "with_websockets.py", "call"], &[Proxy]).await;
    assert_eq!(results, "chat hello True True 4000 bye");
    assert_eq!(revoke_streams(&legs, "with_websockets.py").await, ["1006"; 5]);
}
