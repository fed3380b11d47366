//! The time-outs of docs/limits.md. They are one test, so that they run out side by side.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::AsyncReadExt;

use super::*;
use crate::support::resource::Resource;
use crate::support::servers::Pki;
use crate::support::wait::PATIENCE;

#[tokio::test]
async fn silent_idle_and_unfinished_connections_are_closed_and_no_wait_is_endless() {
    let resource = Resource::start().await;
    let legs = Legs::to(resource.address).await;
    tokio::join!(
        connections_end(&legs),
        an_unfinished_keyed_body_is_refused(&legs),
        tls_handshakes_end(&resource),
        a_wait_for_a_turn_ends(),
        an_idle_connection_to_a_server_is_closed(),
    );
}

/// `wait` must end, and not before its time. Its clock must start no earlier than `since`.
async fn after<T>(seconds: u64, since: Instant, wait: impl Future<Output = T>) -> T {
    let limit = Duration::from_secs(seconds);
    let ended = tokio::time::timeout(limit + PATIENCE / 2, wait).await;
    assert!(since.elapsed() >= limit, "a limit of {limit:?} ran out after {:?}", since.elapsed());
    ended.unwrap_or_else(|_| panic!("a limit of {limit:?} never ran out"))
}

async fn closed(mut client: Raw) {
    let _ = client.stream.read_to_end(&mut Vec::new()).await;
}

async fn connections_end(legs: &Legs) {
    let (mut ends, since) = (JoinSet::new(), Instant::now());
    for leg in LEGS {
        let request = legs.request(leg, "GET", "\r\n");
        for bytes in ["", "PRI * HTTP/2.0\r\n", request.trim_end(), &request] {
            let mut client = legs.open(leg).await;
            client.send(bytes).await;
            ends.spawn(after(65, since, closed(client)));
        }
        let (sender, driver) = h2::client::handshake(legs.open(leg).await.stream).await.unwrap();
        ends.spawn(after(65, since, async move { drop((driver.await, sender)) }));
    }
    ends.join_all().await;
}

async fn an_unfinished_keyed_body_is_refused(legs: &Legs) {
    let (mut client, since) = (legs.open(Admitted).await, Instant::now());
    client.send("POST /keyed HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").await;
    after(60, since, client.stream.readable()).await.unwrap();
    client.reply().await.assert_refused(400, "bad-request");
}

/// With a client that says nothing, and with a server that does.
async fn tls_handshakes_end(app: &Resource) {
    let (site, pki, host) = (Site::new(), Pki::create(), Host::new());
    let _silent = TcpListener::bind(host.at(27420)).await.unwrap();
    let yaml = format!(
        "service: s\napp: {{ url: '{}' }}\nlisten: {{ {} }}\nleases: {{ leader: {{}} }}\nresources:\n  \
         r: {{ url: 'https://{}', listen: '$IP:27430', lease: leader, fence: resource, {} }}\n",
        app.url(),
        tls::block(&pki, "server"),
        host.at(27420),
        tls::block(&pki, "client"),
    );
    let member = site.member("a", &yaml).run().await;
    member.wait_for_fence("leader", 0).await;
    let (call, since) =
        (Call::put(&format!("http://{}/x", member.host.at(27430)), ""), Instant::now());
    let client = Raw::connect(member.inbound()).await;
    let (refused, ()) =
        tokio::join!(after(5, since, call.send()), after(10, since, closed(client)));
    refused.assert_refused(502, "unreachable");
}

async fn a_wait_for_a_turn_ends() {
    let (site, app) = (Site::new(), Resource::start().await);
    let yaml = format!(
        "service: s\napp: {{ url: '{}' }}\nleases: {{ work: {{ budget: {{ operation: 600s }} }} }}\noperations:\n  \
         owned: {{ input: {{ route: POST /owned }}, owner: {{ lease: work }} }}\n  \
         free: {{ input: {{ route: POST /free }}, concurrency: 1 }}\n",
        app.url()
    );
    let (member, _hold) = (site.member("a", &yaml).run().await, app.hold("/"));
    member.wait_for_fence("work", 0).await;
    let waits = async |path| {
        let call = Call::post(&format!("{}{path}", member.url()), "");
        let _first = tokio::spawn(call.clone().try_send());
        app.wait_for(|it| it.target == path).await;
        after(60, Instant::now(), call.try_send()).await.unwrap().assert_refused(503, "overloaded");
    };
    join_all(["/owned", "/free"].map(waits)).await;
}

async fn an_idle_connection_to_a_server_is_closed() {
    let (server, legs) = Puppet::start().await;
    let mut client = legs.send(ListenPort, "GET", "\r\n").await;
    let (mut server, _) = server.request().await;
    server.send(OK.replace("Connection: close\r\n", "")).await;
    client.reply().await.ok();
    after(0, Instant::now(), closed(server)).await;
}
