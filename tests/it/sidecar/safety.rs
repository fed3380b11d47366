//! Safe defaults: the ports that others can reach change nothing, and tell no secret.

use serde_json::{Value, json};

use super::api::Lines;
use super::tenants::{Issuer, bearing};
use super::{LONG_TTL, SHARDS, Service, wait_for_spread};
use crate::support::http::{Call, Raw};
use crate::support::wait::pause;

pub const MARKUP: &str = r#"<img src=x onerror="document.title='run'">\"#;

#[tokio::test]
async fn neither_the_inbound_nor_the_admin_port_reaches_the_local_api_or_a_resource() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let before = a.held("accounts").await;

    for path in
        ["leases/accounts/release", "drain", "rejoin", "invocations", "leases/accounts/hold"]
    {
        let post = |address| {
            Call::post(&format!("http://{address}/v1/{path}"), r#"{"lease":"maintenance"}"#)
        };
        for call in [post(a.admin()), post(a.api()).via(a.admin())] {
            assert_eq!(call.send().await.status, 404);
        }
        for call in [post(a.inbound()), post(a.api()).via(a.inbound())] {
            let seen = a.app.arrivals().len();
            call.send().await;
            assert_eq!(a.app.arrivals().len(), seen + 1, "it is the application's to answer");
        }
    }
    for port in [a.inbound(), a.admin()] {
        Call::put(&format!("{}/x", service.ledger.url()), "").via(port).send().await;
        let mut tunnel = Raw::connect(port).await;
        tunnel.send(format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n", a.api())).await;
        assert!(tunnel.reply().await.status >= 400);
    }
    pause().await;
    assert_eq!(a.held("accounts").await, before);
    assert!(service.ledger.arrivals().is_empty());
}

#[tokio::test]
async fn the_ports_that_change_state_cannot_be_opened_to_the_network() {
    let service = Service::new(LONG_TTL, "app: { url: 'http://$IP:27420' }").await;
    for port in ["API", "OUTBOUND"] {
        let member = service.site.member("a", &service.yaml);
        let ended =
            member.env(&format!("PICKET_LISTEN__{port}"), "0.0.0.0:27499").output(&["check"]).await;
        assert!(ended.status.code() == Some(2) && ended.stderr.contains("loopback"), "{ended:?}");
    }
}

#[tokio::test]
async fn no_context_token_or_key_is_in_the_log_the_metrics_or_the_status() {
    let issuer = Issuer::new("one");
    let service = issuer.service("").await;
    let verbose = |name| service.site.member(name, &service.yaml).env("PICKET_LOG_LEVEL", "trace");
    let (a, b) = (service.pod_from(verbose("a")).await, service.pod_from(verbose("b")).await);
    wait_for_spread(&[&a, &b], "accounts", SHARDS).await;
    let held = a.held("accounts").await;
    let mut keys = (0..).map(|number| format!("private-key-{number}"));
    let key = keys.find(|key| held.contains_key(&super::shard(key))).unwrap();
    let (token, bad_token) = (issuer.token("private-tenant"), Issuer::new("two").token("x"));

    let handler = a.handler_of(bearing(b.revise(&key), &token)).await;
    let context = handler.context.clone();
    service.write(&a, &key, &context).send().await.ok();
    service.write(&b, &key, &context).send().await.assert_refused(428, "no-context");
    handler.answer().await.ok();
    service.assert_dies(&a, &key, &context).await;
    bearing(a.revise(&key), &bad_token).send().await.assert_refused(401, "unauthenticated");
    let misshapen = json!({ "account": key }).to_string();
    bearing(a.call("POST", "/body", &misshapen), &token)
        .send()
        .await
        .assert_refused(400, "missing-key");

    let mut secrets = vec![context, token, bad_token, key, "private-tenant".into()];
    secrets.extend(member_tokens(&service).await);
    for pod in [&a, &b] {
        assert!(pod.log().contains("refused a request"), "the log is not at debug level");
        let (metrics, status) =
            (pod.ask("/metrics").send().await.text(), pod.status().await.to_string());
        let told =
            [pod.log(), metrics, status, pod.output(&["status", "--json"]).await.stdout].concat();
        for secret in &secrets {
            assert!(!told.contains(secret), "{secret} is in:\n{told}");
        }
    }
}

/// What one member shows another with each forward.
pub async fn member_tokens(service: &Service) -> Vec<String> {
    let url = picket::config::StoreUrl::Sqlite(service.site.path().join("picket.db"));
    let store = picket::store::open(&crate::support::store::config(url), "bank").unwrap();
    let records = store.list(picket::store::Kind::Session).await.unwrap();
    let token = |record: &picket::store::Record| {
        serde_json::from_str::<Value>(&record.value).unwrap()["token"].as_str().unwrap().to_owned()
    };
    assert_eq!(records.len(), 2);
    records.iter().map(token).collect()
}

#[tokio::test]
async fn a_tenant_with_markup_stays_text_and_one_with_a_line_break_is_refused() {
    let issuer = Issuer::new("one");
    let service = issuer.service("").await;
    let (a, b) = service.pair().await;
    let (id, tenant) = (a.own_account().await, format!("a;1;{MARKUP}"));

    bearing(b.revise(&id), &issuer.token(&tenant)).send().await.ok();
    assert_eq!(a.last().header("picket-tenant"), Some(&*tenant));
    for tenant in ["acme\r\nPicket-Fence: 999", "acme ", ""] {
        bearing(b.revise(&id), &issuer.token(tenant)).send().await.assert_refused(403, "forbidden");
    }
}

#[tokio::test]
async fn a_key_with_line_breaks_is_one_key_however_it_arrives() {
    let service = Service::new(LONG_TTL, "").await;
    let a = service.alone().await;
    let key = "a\r\nX-Injected: \"<b>'";
    let encoded =
        percent_encoding::utf8_percent_encode(key, percent_encoding::NON_ALPHANUMERIC).to_string();

    let mut stream = Lines::invocation(&a, json!(key)).await;
    let context = stream.next().await["context"].as_str().unwrap().to_owned();
    service.write(&a, &encoded, &context).send().await.ok();
    let by_path = a.queue(a.revise(&encoded), 1).await;
    let by_body =
        a.queue(a.call("POST", "/body", &json!({ "account": { "id": key } }).to_string()), 2).await;
    drop(stream);
    by_path.await.unwrap().ok();
    by_body.await.unwrap().ok();

    let arrivals = [service.ledger.arrivals(), a.app.arrivals()].concat();
    assert!(arrivals[..2].iter().all(|it| it.target == format!("/accounts/{encoded}")));
    assert!(arrivals.iter().all(|it| it.header("x-injected").is_none()));
}

#[tokio::test]
async fn a_member_with_markup_stays_text_and_one_with_a_line_break_is_refused() {
    let service = Service::new(LONG_TTL, "app: { url: 'http://$IP:27420' }").await;
    let named = |name: &str| service.site.member("a", &service.yaml).env("PICKET_MEMBER", name);
    assert_eq!(named("a\nb").output(&["run"]).await.status.code(), Some(2));

    let a = named(MARKUP).env("PICKET_LOG_FORMAT", "json").run().await;
    a.wait_for_log("the sidecar is ready").await;
    assert_eq!(a.status().await["member"], MARKUP);
    let lines: Vec<Value> =
        a.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["member"] == MARKUP));
    assert!(!a.ask("/metrics").send().await.text().contains("img"));
}
