//! Bodies and tunnels flow as they come, and are cut so that nobody takes them for complete.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::*;
use crate::support::wait::pause;

const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

#[tokio::test]
async fn each_piece_of_an_upload_and_each_event_arrives_before_the_next_is_sent() {
    let (server, legs) = Puppet::start().await;
    for leg in LEGS {
        let mut client = legs.send(leg, "POST", CHUNKED).await;
        let (mut server, _) = server.request().await;
        server
            .send(format!("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n{CHUNKED}"))
            .await;
        client.reply().await.ok();
        for piece in (10..60).map(|n| format!("2\r\n{n}\r\n")).chain(["0\r\n\r\n".into()]) {
            client.send(&piece).await;
            assert_eq!(server.read_until(&piece).await, piece);
            server.send(&piece).await;
            assert_eq!(client.read_until(&piece).await, piece);
        }
    }
}

/// Writes until the other side takes no more, and gives the count.
async fn fill(raw: &mut Raw, most: usize) -> usize {
    let (mut sent, block) = (0, vec![b'x'; 65536]);
    while let Ok(written) = timeout(Duration::from_millis(100), raw.stream.write(&block)).await {
        sent += written.unwrap();
        assert!(sent < most, "{sent} bytes were taken and nobody has read one");
    }
    sent
}

/// Sends a body to a reader that begins only when the sender has been held back.
async fn stall_and_finish(from: &mut Raw, to: &mut Raw, length: usize) {
    let rest = (length - fill(from, length - 65536).await) as u64;
    let (mut rest, mut body) =
        (tokio::io::repeat(b'x').take(rest), (&mut to.stream).take(length as u64));
    let (mut sink, mut rest) =
        (tokio::io::sink(), tokio::io::BufReader::with_capacity(1 << 18, &mut rest));
    let both = async {
        tokio::try_join!(
            tokio::io::copy_buf(&mut rest, &mut from.stream),
            tokio::io::copy(&mut body, &mut sink)
        )
    };
    assert_eq!(within("the body", both).await.unwrap().1, length as u64);
}

#[tokio::test]
async fn a_slow_reader_holds_the_sender_back_in_either_direction() {
    const LENGTH: usize = 128 << 20;
    let (server, legs) = Puppet::start().await;
    for leg in [Connect, Gate, Forwarded] {
        let mut client = legs.send(leg, "PUT", &format!("Content-Length: {LENGTH}\r\n\r\n")).await;
        let (mut server, _) = server.request().await;
        stall_and_finish(&mut client, &mut server, LENGTH).await;
        server.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n")).await;
        client.read_until("\r\n\r\n").await;
        stall_and_finish(&mut server, &mut client, LENGTH).await;
    }
}

#[tokio::test]
async fn a_body_that_breaks_off_does_not_end_cleanly_on_the_other_side() {
    let (server, legs) = Puppet::start().await;
    let mut begun = Vec::new();
    for leg in LEGS {
        let uploader = legs.send(leg, "PUT", &format!("{CHUNKED}2\r\nhi\r\n")).await;
        let (mut receiver, _) = server.request().await;
        receiver.read_until("hi\r\n").await;
        let mut downloader = legs.send(leg, "GET", "\r\n").await;
        let (mut sender, _) = server.request().await;
        sender.send(format!("HTTP/1.1 200 OK\r\n{CHUNKED}2\r\nhi\r\n")).await;
        downloader.read_until("hi\r\n").await;
        begun.extend([(leg, sender, downloader), (leg, uploader, receiver)]);
    }
    for (leg, from, mut to) in begun {
        drop(from);
        assert_eq!(to.read_to_end().await, "", "{leg:?}");
    }
}

#[tokio::test]
async fn a_key_stays_taken_after_its_caller_hangs_up_until_the_handler_answers() {
    let (server, legs) = Puppet::start().await;
    for leg in [Admitted, Forwarded] {
        let first = legs.keyed(leg, r#"{"id": 1}"#).spawn();
        let (mut handler, _) = server.request().await;
        handler.read_until("}").await;
        first.abort();
        let second = legs.keyed(leg, r#"{"id": 1}"#).spawn();
        pause().await;
        assert!(server.spoken.lock().await.is_empty());
        handler.send(OK).await;
        let (mut handler, _) = server.request().await;
        handler.send(OK).await;
        second.await.unwrap().ok();
    }
}

#[tokio::test]
async fn revocation_cuts_uploads_and_tunnels() {
    let (server, legs) = Puppet::start().await;
    let (mut uploads, mut tunnels) = (Vec::new(), Vec::new());
    for leg in LEGS.into_iter().filter(|leg| *leg != PassThrough) {
        let client = legs.send(leg, "PUT", &format!("{CHUNKED}2\r\nhi\r\n")).await;
        let (mut upload, _) = server.request().await;
        upload.read_until("hi\r\n").await;
        uploads.push((leg, client, upload));

        let mut client = legs.send(leg, "GET", UPGRADE).await;
        let (mut tunnel, head) = server.request().await;
        assert_has(&head, "Picket-Fence: ");
        tunnel.send(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}first")).await;
        assert_has(&client.read_until("first").await, "Upgrade: websocket");
        client.send("second").await;
        assert_eq!(tunnel.read_until("second").await, "second");
        tunnels.push((leg, client, tunnel));
    }
    let _blocked = legs.block_store();
    for (leg, mut client, mut tunnel) in tunnels {
        assert_eq!(tunnel.read_to_end().await + &client.read_to_end().await, "", "{leg:?}");
    }
    for (leg, mut client, mut upload) in uploads {
        assert_eq!(upload.read_to_end().await, "", "{leg:?}");
        // A process is told of its loss by the end of all its connections.
        if !OUTBOUND.contains(&leg) {
            client.reply().await.assert_refused(502, "outcome-unknown");
        }
    }
}
