//! A client that has only finished sending is answered, and one that has gone is noticed.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::support::wait::pause;

const STREAM: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n";

#[tokio::test]
async fn a_half_closed_client_gets_the_whole_answer_and_keeps_its_context() {
    let (server, legs) = Puppet::start().await;
    let mut begun = Vec::new();
    for leg in LEGS {
        let mut client = legs.send(leg, "PUT", "Content-Length: 2\r\n\r\nhi").await;
        client.stream.shutdown().await.unwrap();
        let (mut server, head) = server.request().await;
        server.read_until("hi").await;
        begun.push((client, server, head));
    }
    pause().await;
    let mut contexts = 0;
    for (mut client, mut server, head) in begun {
        let head = head.to_lowercase();
        if let Some(context) = head.lines().find_map(|it| it.strip_prefix("picket-context: ")) {
            let ask = Call::get(&format!("http://{}/v1/context", legs.owner.api()));
            ask.header("picket-context", context).send().await.ok();
            contexts += 1;
        }
        server.send(OK).await;
        assert_eq!(client.read_to_end().await, OK.replace("Connection: close\r\n", ""));
    }
    assert_eq!(contexts, 2);
}

#[tokio::test]
async fn a_half_closed_client_gets_each_of_its_pipelined_answers_and_may_pause_in_a_stream() {
    let (server, legs) = Puppet::start().await;
    let mut client = legs.open(Admitted).await;
    client.send(legs.request(Admitted, "GET", "\r\n").repeat(2)).await;
    client.stream.shutdown().await.unwrap();
    let (mut first, _) = server.request().await;
    pause().await;
    first.send(OK).await;
    assert_eq!(client.reply().await.text(), "ok");
    let (mut second, _) = server.request().await;
    second.send(STREAM).await;
    assert_eq!(client.read_until("hi\r\n").await, STREAM);
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    second.send("0\r\n\r\n").await;
    assert_eq!(client.read_to_end().await, "0\r\n\r\n");
}

#[tokio::test]
async fn a_read_whose_client_has_gone_is_cut_before_its_answer_or_in_a_silent_stream() {
    let (server, legs) = Puppet::start().await;
    let mut cut = Vec::new();
    for leg in [ListenPort, Proxy, Connect, PassThrough] {
        for begun in ["", STREAM] {
            let mut client = legs.send(leg, "GET", "\r\n").await;
            let (mut server, _) = server.request().await;
            server.send(begun).await;
            client.read_until(begun).await;
            cut.push(server);
        }
    }
    for mut server in cut {
        assert_eq!(server.read_to_end().await, "");
    }
}

#[tokio::test]
async fn a_request_that_is_no_operation_arrives_although_its_client_leaves_at_once() {
    let (server, legs) = Puppet::start().await;
    for leg in [ListenPort, Proxy, Gate, PassThrough] {
        // The sidecar meets the request and its end together.
        legs.sidecar.freeze();
        drop(legs.send(leg, "PUT", "Content-Length: 2\r\n\r\nhi").await);
        legs.sidecar.thaw();
        let (mut server, _) = server.request().await;
        server.read_until("hi").await;
        server.send(OK).await;
    }
}

#[tokio::test]
async fn a_body_arrives_whole_although_its_client_has_left_and_the_server_reads_late() {
    let (server, legs) = Puppet::start().await;
    let mut waiting = Vec::new();
    // One of these is just over what the kernel takes, so that picket is left holding its end.
    for length in (2 << 20..5 << 20).step_by(128 << 10) {
        let head = format!("Content-Length: {length}\r\n\r\n");
        let mut client = legs.send(ListenPort, "PUT", &head).await;
        waiting.push((server.request().await.0, length as u64));
        tokio::spawn(async move { client.send(vec![b'x'; length]).await });
    }
    pause().await;
    for (mut server, length) in waiting {
        let mut body = (&mut server.stream).take(length);
        let arrived = within("the body", tokio::io::copy(&mut body, &mut tokio::io::sink())).await;
        assert_eq!(arrived.unwrap(), length);
        server.send(OK).await;
    }
}
