//! `pin: context`: what a context allows, and each way in which it dies.

use http::HeaderValue;
use tokio::net::TcpListener;

use super::{LONG_TTL, SHORT_TTL, Service, account_in, accounts_in, api, block_store, shard};
use crate::support::http::Raw;
use crate::support::picket::Host;
use crate::support::resource::answer;

#[tokio::test]
async fn a_context_in_the_header_or_in_baggage_gets_its_fence_and_goes_no_further() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let call =
        a.revise("7").header("baggage", "user=ann, picket=forged").header("picket-context", "x");
    let handler = a.handler_of(call).await;
    let baggage = format!("picket={},user=ann", handler.context);
    assert_eq!(a.last().header("baggage"), Some(&*baggage));

    service.write(&a, "7", &handler.context).header("baggage", "user=ann").send().await.ok();
    service.ledger(&a, "PUT", "7").header("baggage", &baggage).send().await.ok();
    for arrival in service.ledger.arrivals() {
        assert_eq!(arrival.fence(), Some(handler.fence));
        assert_eq!(
            (arrival.header("baggage"), arrival.header("picket-context")),
            (Some("user=ann"), None)
        );
    }

    a.app.answer_with(|request| {
        let mut echo = answer(200, "");
        for name in ["baggage", "picket-context"] {
            echo.headers_mut().insert(name, HeaderValue::clone(&request.headers[name]));
        }
        Some(echo)
    });
    let reply = handler.answer().await;
    assert_eq!((reply.header("baggage"), reply.header("picket-context")), (Some("user=ann"), None));
}

#[tokio::test]
async fn a_context_that_is_echoed_in_trailers_does_not_reach_the_caller() {
    let (service, host) = (Service::new(LONG_TTL, "").await, Host::new());
    let app = TcpListener::bind(host.at(27420)).await.unwrap();
    let member = service.site.member("a", &service.yaml);
    let a = member.env("PICKET_APP__URL", format!("http://{}", host.at(27420))).run().await;
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\
                Trailer: picket-context, baggage\r\n\r\n2\r\nok\r\n";
    let tail = "0\r\npicket-context: secret\r\nbaggage: picket=secret,user=ann\r\n\r\n";

    // The trailers come with the head, and then only after the caller has seen the body.
    for (first, later) in [(format!("{head}{tail}"), ""), (head.to_owned(), tail)] {
        let mut caller = Raw::connect(a.inbound()).await;
        caller
            .send(
                "PUT /accounts/7 HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nConnection: close\r\n\r\n",
            )
            .await;
        let mut handler = loop {
            let (stream, _) = app.accept().await.unwrap();
            // A health check connects and sends nothing.
            if stream.peek(&mut [0]).await.is_ok_and(|read| read > 0) {
                break Raw { stream };
            }
        };
        handler.read_until("\r\n\r\n").await;
        handler.send(first).await;
        caller.read_until("\r\nok\r\n").await;
        handler.send(later).await;
        let trailers = caller.read_to_end().await;
        assert!(trailers.contains("user=ann") && !trailers.contains("secret"), "{trailers}");
    }
}

#[tokio::test]
async fn without_a_context_a_write_is_refused_and_a_read_is_stamped_only_on_the_owner() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    let id = a.own_account().await;

    service.ledger(&a, "PUT", &id).send().await.assert_refused(428, "no-context");
    service.ledger(&a, "GET", &id).send().await;
    service.ledger(&b, "GET", &id).header("picket-fence", 999).send().await;
    let fences: Vec<_> = service.ledger.arrivals().iter().map(|it| it.fence()).collect();
    assert_eq!(fences, [a.held("accounts").await.remove(&shard(&id)), None]);
}

#[tokio::test]
async fn forged_foreign_and_dead_contexts_each_get_their_own_refusal() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    let id = a.own_account().await;
    let handler = a.handler(&id).await;
    let context = handler.context.clone();
    let forged = format!("{}{}", &context[..32], "0".repeat(32));

    for (pod, context, cause) in [
        (&a, "guess", "not one that picket issued"),
        (&a, &forged, "not one that picket issued"),
        (&b, &context, "another sidecar"),
    ] {
        let refused = service.write(pod, &id, context).send().await;
        refused.assert_refused(428, "no-context");
        assert!(refused.text().contains(cause), "{refused:?}");
    }
    handler.answer().await.ok();
    service.write(&a, &id, &context).send().await.assert_refused(409, "revoked");
    assert!(service.ledger.arrivals().is_empty());
}

#[tokio::test]
async fn a_context_reaches_only_the_keys_of_its_own_shard() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let (ids, outside): (Vec<_>, _) = (accounts_in(0).take(2).collect(), account_in(1));
    let handler = a.handler(&ids[0]).await;
    let task = a.handler_of(a.call("POST", "/compact", "")).await;

    for call in [
        service.write(&a, &outside, &handler.context),
        service.ledger(&a, "GET", &outside).header("picket-context", &handler.context),
        service.write(&a, &ids[0], &task.context),
    ] {
        call.send().await.assert_refused(409, "wrong-shard");
    }
    service.write(&a, "", &handler.context).send().await.assert_refused(400, "missing-key");
    assert!(service.ledger.arrivals().is_empty());
    service.write(&a, &ids[1], &handler.context).send().await.ok();
}

#[tokio::test]
async fn writes_use_up_the_effects_and_reads_do_not() {
    let service = Service::new(LONG_TTL, "")
        .await
        .replacing("cleanup: 120s", "cleanup: 120s, effects: 2")
        .replacing("fence: resource", "fence: resource, reads: ['POST /accounts/{id}/search']");
    let a = service.alone().await;
    let handler = a.handler("7").await;
    let with_context =
        |call: crate::support::http::Call| call.header("picket-context", &handler.context);

    for left in [1, 0] {
        service.write(&a, "7", &handler.context).send().await.ok();
        let described = with_context(api(&a, "GET", "context", "")).send().await.json();
        assert_eq!(described["effects_left"], left);
    }
    service.write(&a, "7", &handler.context).send().await.assert_refused(409, "effects-exhausted");
    with_context(service.ledger(&a, "GET", "7")).send().await.ok();
    with_context(service.ledger(&a, "POST", "7/search")).send().await.ok();
    assert_eq!(service.ledger.arrivals().len(), 4);
}

#[tokio::test]
async fn a_context_dies_when_its_caller_hangs_up_also_behind_a_forward_and_its_upload_is_cut() {
    let service = Service::new(LONG_TTL, "").await;
    let (a, b) = service.pair().await;
    let id = a.own_account().await;
    let handler = a.handler_of(b.revise(&id)).await;
    let mut upload = Raw::connect(a.outbound()).await;
    let (ledger, context) = (service.ledger.address, &handler.context);
    let head = format!("Host: {ledger}\r\nPicket-Context: {context}\r\nContent-Length: 10");
    upload.send(format!("PUT http://{ledger}/accounts/{id} HTTP/1.1\r\n{head}\r\n\r\nfirst")).await;
    service.ledger.wait_for(|it| it.body == b"first").await;

    handler.caller.abort();
    assert!(service.assert_dies(&a, &id, context).await.contains("cancelled"));
    upload.reply().await.assert_refused(502, "outcome-unknown");
    service.ledger.wait_for(|it| it.cut).await;
}

#[tokio::test]
async fn a_context_dies_when_the_application_closes_its_connection() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let handler = a.handler("7").await;
    let write = service.write(&a, "7", &handler.context);

    let _address = a.app.stop().await;
    handler.caller.await.unwrap().assert_refused(502, "outcome-unknown");
    write.send().await.assert_refused(409, "revoked");
}

#[tokio::test]
async fn a_context_dies_with_its_budget_and_the_late_answer_is_still_delivered() {
    let service = Service::new(LONG_TTL, "").await.replacing("operation: 120s", "operation: 1s");
    let a = service.alone().await;
    let handler = a.handler("7").await;
    assert!(service.assert_dies(&a, "7", &handler.context).await.contains("out-of-time"));
    handler.answer().await.ok();
}

#[tokio::test]
async fn a_context_dies_with_an_uncertain_renewal_and_stays_dead_when_the_shard_is_won_again() {
    let service = Service::new(SHORT_TTL, "").await;
    let a = service.alone().await;
    let handler = a.handler("7").await;

    let blocked = block_store(&service.site);
    let refusal = service.assert_dies(&a, "7", &handler.context).await;
    assert!(refusal.contains("uncertain-renewal") || refusal.contains("expired"), "{refusal}");
    drop(blocked);
    assert!(a.wait_for_fence("accounts", shard("7")).await > handler.fence);
    service.assert_dies(&a, "7", &handler.context).await;
}
