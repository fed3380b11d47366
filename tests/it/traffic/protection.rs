//! No spelling of an origin or a path gets round the fence, and the outbound port is no open proxy.

use tokio::net::TcpListener;

use super::*;
use crate::support::http::Reply;
use crate::support::resource::Resource;

async fn ask(address: SocketAddr, target: &str, host: &str) -> Reply {
    let mut raw = Raw::connect(address).await;
    raw.send(format!("PUT {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
    raw.reply().await
}

const ODD_PATHS: [&str; 7] = [
    "/accounts/%61",
    "/%61ccounts/a",
    "//accounts//a",
    "/./accounts/a",
    "/x/../accounts/a",
    "/accounts/a/",
    "/ACCOUNTS/a",
];

#[tokio::test]
async fn every_spelling_of_a_protected_origin_is_protected() {
    let (site, other) = (Site::new(), Resource::start().await);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let yaml = format!(
        "service: s\nleases: {{ work: {{ pin: context }} }}\nresources:\n  \
         a: {{ url: 'http://localhost:{port}', lease: work, fence: resource }}\n  \
         b: {{ url: 'http://$IP', lease: work, fence: resource }}\n"
    );
    let member = site.member("a", &yaml).run().await;
    let names =
        ["localhost", "LOCALHOST", "localhost.", "127.0.0.1", "127.1", "[::ffff:127.0.0.1]"];
    let origins = names.map(|name| format!("{name}:{port}")).into_iter();
    for origin in origins.chain(["", ":80"].map(|port| format!("{}{port}", member.host.ip))) {
        let unprotected = other.address.to_string();
        for (destination, host) in [(&origin, &unprotected), (&origin, &origin)] {
            let reply = ask(member.outbound(), &format!("http://{destination}/x"), host).await;
            reply.assert_refused(428, "no-context");
        }
    }
    let disguised = format!("{}/x", other.url());
    ask(member.outbound(), &disguised, &format!("localhost:{port}"))
        .await
        .assert_refused(428, "no-context");
    Call::put(&disguised, "").via(member.outbound()).header("picket-fence", 9).send().await.ok();
    assert_eq!(Vec::from_iter(other.arrivals().iter().map(|it| it.fence())), [None]);
}

#[tokio::test]
async fn an_address_that_may_be_an_unresolved_resource_is_refused() {
    let (site, server) = (Site::new(), Resource::start().await);
    // A label this long fails in the resolver itself, with no query.
    let (name, port) = ("x".repeat(64), server.address.port());
    let yaml = format!(
        "service: s\nleases: {{ work: {{}} }}\nresources:\n  \
         a: {{ url: 'http://{name}:{port}', lease: work, fence: none }}\n"
    );
    let member = site.member("a", &yaml).run().await;
    let host = server.address.to_string();
    ask(member.outbound(), &format!("{}/x", server.url()), &host)
        .await
        .assert_refused(502, "unreachable");
    let mut client = Raw::connect(member.outbound()).await;
    client.send(format!("CONNECT {host} HTTP/1.1\r\n\r\n")).await;
    client.reply().await.assert_refused(502, "unreachable");
    assert!(server.arrivals().is_empty());
}

#[tokio::test]
async fn an_oddly_spelled_path_is_guarded_and_forwarded_as_it_came() {
    let (site, server) = (Site::new(), Resource::start().await);
    let (url, host) = (server.url(), server.address.to_string());
    let yaml = format!(
        "service: s\napp: {{ url: '{url}' }}\nleases: {{ work: {{ shards: 4 }} }}\nresources:\n  \
         ledger: {{ url: '{url}/accounts', route: '/accounts/{{id}}', key: path.id, lease: work, fence: resource }}\n\
         operations:\n  revise: {{ input: {{ route: 'PUT /accounts/{{id}}' }}, owner: {{ lease: work, key: path.id }} }}\n"
    );
    let member = site.member("a", &yaml).run().await;
    let shard = format!("s/work/{}", picket::fence::shard_of(b"a", 4));
    for path in ODD_PATHS {
        ask(member.outbound(), &format!("{url}{path}"), &host)
            .await
            .assert_refused(428, "no-context");
        ask(member.inbound(), path, &host).await.ok();
        let arrival = server.arrivals().pop().unwrap();
        assert_eq!((&*arrival.target, arrival.header("picket-shard")), (path, Some(&*shard)));
    }
    ask(member.inbound(), "/accounts/a;b", &host).await.assert_refused(400, "ambiguous-request");
    assert_eq!(server.arrivals().len(), ODD_PATHS.len());
}

#[tokio::test]
async fn a_protected_origin_gets_no_tunnel() {
    let (server, legs) = Puppet::start().await;
    for leg in [ListenPort, Connect, Gate] {
        let nested = format!("CONNECT {} HTTP/1.1\r\n\r\n", legs.server);
        for (bytes, told) in [
            ("\x16\x03\x01\x00\x01x", "opened TLS"),
            ("*1\r\n$4\r\nPING\r\n", "400 Bad Request"),
            (&nested, "unfenceable"),
        ] {
            let mut client = legs.open(leg).await;
            client.send(bytes).await;
            client.read_until(told).await;
        }
    }
    legs.sidecar.wait_for_log("opened TLS").await;
    for port in [legs.gate.inbound(), legs.owner.inbound()] {
        let mut client = Raw::connect(port).await;
        client.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", legs.server)).await;
        assert!(client.reply().await.code().is_some());
    }
    assert!(server.spoken.lock().await.is_empty());
}

#[tokio::test]
async fn the_outbound_port_does_not_loop_and_the_inbound_port_is_no_proxy() {
    let (app, other) = (Resource::start().await, Resource::start().await);
    let legs = Legs::to(app.address).await;
    let (outbound, own) = (legs.sidecar.outbound(), legs.sidecar.outbound().to_string());
    for target in ["/x".to_owned(), format!("http://{own}/x")] {
        ask(outbound, &target, &own).await.assert_refused(400, "bad-request");
    }
    Call::get(&format!("http://{own}/x")).h2c().send().await.assert_refused(400, "bad-request");
    Call::put(&format!("{}/x", other.url()), "").via(legs.sidecar.inbound()).send().await.ok();
    assert_eq!((app.arrivals().len(), other.arrivals().len()), (1, 0));
}

#[tokio::test]
async fn a_config_that_would_open_the_proxy_or_make_it_loop_is_refused() {
    let site = Site::new();
    let resource = |settings| {
        format!(
            "service: s\nleases: {{ l: {{}} }}\nresources: {{ r: {{ {settings}, lease: l, fence: resource }} }}\n"
        )
    };
    let open = site.member("open", &resource("url: 'http://$IP:27420'"));
    let ended = open.env("PICKET_LISTEN__OUTBOUND", "0.0.0.0:27411").output(&["check"]).await;
    assert_has(&ended.stderr, "listen on loopback");
    for settings in ["url: 'http://$IP:27430', listen: '$IP:27430'", "url: 'http://$IP:27411'"] {
        let ended = site.member("loop", &resource(settings)).output(&["run"]).await;
        assert_has(&ended.stderr, "picket's own port");
    }
}
