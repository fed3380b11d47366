//! HTTP/1 messages keep their form.

use tokio::io::AsyncWriteExt;

use super::*;

#[tokio::test]
async fn heads_keep_their_case_and_repeats_and_lose_only_what_belongs_to_one_hop() {
    let (server, legs) = Puppet::start().await;
    let own = "x-oDD: 1\r\nX-Odd: 2\r\n";
    for leg in LEGS {
        let hops = "Connection: keep-alive\r\nConnection: picket-fence, x-hop\r\nX-Hop: 1\r\n";
        let forged = "Picket-Fence: 999999\r\nPicket_Fence: 999999\r\nPICKET_SHARD: 999999\r\n";
        let mut client = legs.send(leg, "PUT", &format!("{own}{hops}{forged}\r\n")).await;
        let (mut server, head) = server.request().await;
        assert_has(&head, own);
        let head = head.to_lowercase();
        assert!(!["x-hop", "999999", "connection"].iter().any(|it| head.contains(it)), "{head}");
        assert_eq!(head.matches("picket-fence: ").count(), usize::from(leg != PassThrough));

        let answer = format!("HTTP/1.1 299 Quite Fine\r\n{own}content-LENGTH: 0\r\n\r\n");
        server.send(&answer).await;
        assert_eq!(client.read_until("\r\n\r\n").await, answer);
    }
}

#[tokio::test]
async fn answers_without_a_body_keep_their_headers_and_their_connections() {
    let (server, legs) = Puppet::start().await;
    let cases = [
        ("HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n"),
        ("HEAD", "HTTP/1.1 200 OK\r\nETag: a\r\n\r\n"),
        ("DELETE", "HTTP/1.1 204 No Content\r\nETag: a\r\n\r\n"),
        ("GET", "HTTP/1.1 304 Not Modified\r\nETag: a\r\n\r\n"),
    ];
    for leg in LEGS {
        let mut client = legs.open(leg).await;
        for (method, answer) in cases {
            client.send(legs.request(leg, method, "\r\n")).await;
            let (mut server, head) = server.request().await;
            assert!(!head.to_lowercase().contains("transfer-encoding"), "{leg:?}: {head}");
            server.send(answer.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n")).await;
            assert_eq!(client.read_until("\r\n\r\n").await, answer, "{leg:?}");
        }
    }
}

#[tokio::test]
async fn an_http_1_0_client_gets_no_chunks_and_an_http_1_0_server_may_end_by_closing() {
    let (server, legs) = Puppet::start().await;
    for leg in LEGS {
        let mut client = legs.open(leg).await;
        client.send(format!("GET {} HTTP/1.0\r\n\r\n", legs.target(leg, "/x"))).await;
        let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
        server.request().await.0.send(chunked).await;
        let answer = client.read_to_end().await;
        assert!(answer.ends_with("\r\n\r\nok") && !answer.contains("chunked"), "{leg:?}: {answer}");

        let mut client = legs.send(leg, "GET", "Connection: close\r\n\r\n").await;
        server.request().await.0.send("HTTP/1.0 200 OK\r\n\r\nok").await;
        let answer = client.read_to_end().await;
        assert!(answer.ends_with("\r\n\r\nok") || answer.ends_with("ok\r\n0\r\n\r\n"), "{answer}");
    }
}

#[tokio::test]
async fn declared_trailers_pass_both_ways_and_bring_no_stamp() {
    let (server, legs) = Puppet::start().await;
    let sum = format!("X-Sum: {}\r\n", "s".repeat(33_000));
    let chunked =
        "Transfer-Encoding: chunked\r\nTrailer: X-Sum, Picket-Fence\r\n\r\n2\r\nok\r\n0\r\n";
    for leg in LEGS {
        let rest =
            format!("TE: trailers\r\nConnection: TE\r\n{chunked}{sum}Picket-Fence: 9\r\n\r\n");
        let mut client = legs.send(leg, "POST", &rest).await;
        let (mut server, _) = server.request().await;
        assert!(server.read_until("\r\n\r\n").await.ends_with(&format!("\r\n0\r\n{sum}\r\n")));
        server.send(format!("HTTP/1.1 200 OK\r\n{chunked}{sum}\r\n")).await;
        client.reply().await.ok();
        assert!(client.read_until("\r\n\r\n").await.ends_with(&format!("\r\n0\r\n{sum}\r\n")));
    }
}

#[tokio::test]
async fn a_message_whose_trailers_were_not_declared_still_ends() {
    let (server, legs) = Puppet::start().await;
    let chunked = "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n";
    for leg in LEGS {
        let mut client = legs.send(leg, "POST", chunked).await;
        let (mut server, _) = server.request().await;
        assert_has(&server.read_until("\r\n\r\n").await, "ok\r\n0\r\n");
        server.send(format!("HTTP/1.1 200 OK\r\n{chunked}")).await;
        client.reply().await.ok();
        assert_has(&client.read_until("\r\n\r\n").await, "ok\r\n0\r\n");
    }
}

#[tokio::test]
async fn the_server_decides_whether_a_client_continues() {
    let (server, legs) = Puppet::start().await;
    let expecting = "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    for leg in LEGS {
        let mut client = legs.send(leg, "PUT", expecting).await;
        let (mut willing, head) = server.request().await;
        assert_has(&head, "Expect: 100-continue");
        willing.send("HTTP/1.1 100 Continue\r\n\r\n").await;
        assert_eq!(client.reply().await.status, 100);
        client.send("hi").await;
        willing.read_until("hi").await;
        willing.send(OK).await;
        assert_eq!(client.reply().await.text(), "ok");

        let (mut client, asked) = (legs.open(leg).await, std::time::Instant::now());
        client.send(legs.request(leg, "PUT", expecting)).await;
        let (mut unwilling, _) = server.request().await;
        unwilling.send("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n").await;
        // After a second picket stops waiting for the server's word.
        let status = client.reply().await.status;
        assert!(status == 401 || status == 100 && asked.elapsed().as_secs() >= 1, "{status}");
    }
    let mut client = Raw::connect(legs.gate.inbound()).await;
    client.send(legs.request(Gate, "PUT", expecting)).await;
    client.reply().await.assert_refused(428, "unfenced");
}

#[tokio::test]
async fn an_early_refusal_reaches_a_client_that_is_still_sending() {
    let (server, legs) = Puppet::start().await;
    for leg in LEGS.repeat(4) {
        let mut client = legs.send(leg, "PUT", "Content-Length: 1000000000\r\n\r\n").await;
        let (mut reader, mut writer) = client.stream.split();
        let upload = async {
            while writer.write_all(&[b'x'; 65536]).await.is_ok() {}
            std::future::pending().await
        };
        let refuse = async {
            let (mut server, _) = server.request().await;
            server.read_until(&"x".repeat(100)).await;
            server.send("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno").await;
            drop(server);
            within("the answer", reader.peek(&mut [0])).await.unwrap();
        };
        tokio::select! { () = upload => {}, () = refuse => {} }
        let reply = client.reply().await;
        assert_eq!((reply.status, reply.text()), (413, "no".into()));
    }
}

#[tokio::test]
async fn a_closed_pooled_connection_is_replaced_and_a_request_that_met_the_close_is_not_repeated() {
    let (server, legs) = Puppet::start().await;
    let mut clients = Vec::new();
    for leg in LEGS {
        let mut client = legs.open(leg).await;
        for _ in 0..3 {
            client.send(legs.request(leg, "PUT", "\r\n")).await;
            let (mut server, _) = server.request().await;
            server.send(OK.replace("Connection: close\r\n", "")).await;
            assert_eq!(client.reply().await.text(), "ok", "{leg:?}");
        }
        client.send(legs.request(leg, "GET", "\r\n")).await;
        clients.push((client, server.request().await));
    }
    for (mut client, unanswered) in clients {
        drop(unanswered);
        client.reply().await.assert_refused(502, "outcome-unknown");
    }
    assert!(server.spoken.lock().await.is_empty());
}

#[tokio::test]
async fn a_connection_accepted_just_before_a_graceful_stop_is_served() {
    let (server, legs) = Puppet::start().await;
    let mut client = legs.open(PassThrough).await;
    legs.sidecar.signal(rustix::process::Signal::TERM);
    let is_closed = async || tokio::net::TcpStream::connect(legs.sidecar.inbound()).await.is_err();
    crate::support::wait::wait_until("the port to close", is_closed).await;
    client.send(legs.request(PassThrough, "PUT", "\r\n")).await;
    server.request().await.0.send(OK).await;
    assert_eq!(client.reply().await.text(), "ok");
}
