//! The limits of docs/limits.md: what lies under one passes, and what lies over is refused.

use rustix::process::{Resource as Limited, Rlimit, prlimit};

use super::*;
use crate::support::picket::BINARY;
use crate::support::process::{Process, command};
use crate::support::resource::{Resource, answer};
use crate::support::wait::{wait_for, wait_until};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn headers_are_limited_in_size_and_in_number() {
    let resource = Resource::start().await;
    let legs = Legs::to(resource.address).await;
    let long = |length| format!("Cookie: {}\r\n", "c".repeat(length));
    let many = |count| (0..count).map(|n| format!("X-{n}: 1\r\n")).collect::<String>();
    for leg in LEGS {
        for (headers, status) in
            [(long(120_000), 200), (long(140_000), 431), (many(100), 200), (many(101), 431)]
        {
            let reply = legs.send(leg, "PUT", &(headers + "\r\n")).await.reply().await;
            assert_eq!(reply.status, status);
        }
    }
}

#[tokio::test]
async fn an_answers_header_lines_and_a_requests_target_are_limited() {
    let (server, legs) = Puppet::start().await;
    for leg in LEGS {
        for (lines, status) in [(100, 200), (101, 502)] {
            let mut client = legs.send(leg, "GET", "\r\n").await;
            let (mut server, _) = server.request().await;
            server
                .send(OK.replace("OK\r\n", &format!("OK\r\n{}", "X: 1\r\n".repeat(lines - 2))))
                .await;
            assert_eq!(client.reply().await.status, status);
        }
    }
    let request = |length: usize| format!("GET /{} HTTP/1.1\r\n\r\n", "p".repeat(length - 1));
    let mut client = legs.open(Forwarded).await;
    client.send(request(65_534)).await;
    server.request().await.0.send(OK).await;
    client.reply().await.ok();
    client.send(request(65_535)).await;
    assert_eq!(client.reply().await.status, 414);
}

#[tokio::test]
async fn http2_headers_and_streams_are_limited() {
    let (server, legs) = Puppet::start().await;
    for leg in LEGS {
        let mut sender = http2::client(legs.open(leg).await.stream).await;
        let mut send = |length| {
            let mut request = http2::post(&format!("http://{}/x", legs.server));
            request.headers_mut().insert("cookie", "c".repeat(length).parse().unwrap());
            within("the answer", sender.send_request(request, true).unwrap().0)
        };
        assert_eq!(send(140_000).await.unwrap().status(), 431, "{leg:?}");

        let answer = send(120_000);
        let mut connection = h2::server::handshake(server.accept().await.stream).await.unwrap();
        let (request, mut respond) = connection.accept().await.unwrap().unwrap();
        assert_eq!(request.headers()["cookie"].len(), 120_000);
        respond.send_response(http::Response::new(()), true).unwrap();
        connection.graceful_shutdown();
        let (answer, _) = tokio::join!(answer, within("its end", connection.accept()));
        assert_eq!(answer.unwrap().status(), 200, "{leg:?}");
        assert_eq!(sender.current_max_send_streams(), 1024);
    }
}

#[tokio::test]
async fn keys_and_keyed_bodies_are_limited() {
    let app = Resource::start().await;
    app.answer_with(|_| Some(answer(200, "")));
    let legs = Legs::to(app.address).await;
    let keyed = |length| format!(r#"{{"id": "{}"}}"#, "k".repeat(length));
    for leg in [Admitted, Forwarded] {
        legs.keyed(leg, &keyed(4096)).send().await.ok();
        let reply = legs.keyed(leg, &keyed(4097)).send().await;
        reply.assert_refused(400, "missing-key");
        assert_has(&reply.text(), "4096");

        let over = 16 * MIB + 1;
        let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{over:x}\r\n{}", " ".repeat(over));
        for rest in [format!("Content-Length: {over}\r\n\r\n"), chunked] {
            let mut client = legs.open(leg).await;
            client.send(format!("POST /keyed HTTP/1.1\r\n{rest}")).await;
            client.reply().await.assert_refused(413, "too-large");
        }
    }
    assert_eq!(app.arrivals().len(), 2);

    // Eight unfinished bodies leave room for eight bytes.
    let mut hogs = Vec::new();
    let almost = format!(
        "POST /keyed HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}",
        16 * MIB,
        " ".repeat(16 * MIB - 1)
    );
    for _ in 0..8 {
        let mut hog = legs.open(Admitted).await;
        hog.send(&almost).await;
        hogs.push(hog);
    }
    let small = async || legs.keyed(Admitted, &keyed(1)).send().await;
    let is_shed = async || {
        small().await.code().as_deref() == Some("overloaded")
            || hogs.iter().any(|hog| hog.stream.try_read(&mut [0; 12]).is_ok())
    };
    wait_until("a body to be shed", is_shed).await;
    drop(hogs);
    wait_until("the memory to be free", async || small().await.status == 200).await;
}

/// A leader that may open 128 files, and so takes 32 connections.
async fn cramped(site: &Site) -> (Picket, Process, u64) {
    let yaml = "service: s\nstore: { renew: 200ms }\nleases: { leader: { pin: process } }\n";
    let (member, mut limited) = (site.member("a", yaml), command("prlimit"));
    limited.args(["--nofile=128:128", BINARY, "run"]).current_dir(site.path());
    limited.envs(member.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    let process = Process::spawn(&mut limited, &site.path().join("a"));
    process.wait_for_log("the sidecar is ready").await;
    let fence = member.wait_for_fence("leader", 0).await;
    (member, process, fence)
}

#[tokio::test]
async fn connections_over_the_limit_are_shed_and_tunnels_count() {
    let (site, server) = (Site::new(), Resource::start().await);
    let (member, _process, fence) = cramped(&site).await;
    let mut tunnels = Vec::new();
    for number in 1..=200 {
        let mut client = Raw::connect(member.outbound()).await;
        if number <= 32 {
            client.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", server.address)).await;
            client.reply().await.ok();
        } else {
            client.reply().await.assert_refused(503, "overloaded");
        }
        tunnels.push(client);
    }
    drop(tunnels);
    let call = Call::put(&format!("{}/x", server.url()), "").via(member.outbound());
    wait_for("room", async || call.clone().try_send().await.ok().filter(|it| it.status == 200))
        .await;
    assert_eq!(member.wait_for_fence("leader", 0).await, fence);
}

#[tokio::test]
async fn with_no_files_left_it_waits_without_spinning_and_keeps_its_lease() {
    let (site, server) = (Site::new(), Resource::start().await);
    let (member, process, fence) = cramped(&site).await;
    let allow = |files| {
        let limit = Rlimit { current: Some(files), maximum: Some(128) };
        prlimit(Some(process.pid()), Limited::Nofile, limit).unwrap();
    };
    allow(1);
    let started = std::time::Instant::now();
    let call = Call::put(&format!("{}/x", server.url()), "").via(member.outbound()).spawn();
    let tries = || process.log().matches("cannot accept").count() as u128;
    wait_until("several tries", async || tries() >= 8).await;
    assert!(tries() <= 2 + started.elapsed().as_millis() / 100);
    allow(128);
    call.await.unwrap().ok();
    assert_eq!(member.wait_for_fence("leader", 0).await, fence);
}
