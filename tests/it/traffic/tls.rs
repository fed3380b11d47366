//! TLS to resources and between members.

use std::fs;

use picket::config::Tls;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::*;
use crate::support::nginx::{self, NGINX};
use crate::support::process::command;
use crate::support::resource::Resource;
use crate::support::servers::Pki;
use crate::support::wait::{pause, wait_until};

pub fn block(pki: &Pki, own: &str) -> String {
    let [ca, cert, key] =
        ["ca.crt", &format!("{own}.crt"), &format!("{own}.key")].map(|it| pki.file(it));
    format!("tls: {{ ca_file: {ca}, cert_file: {cert}, key_file: {key}, server_name: store.test }}")
}

#[tokio::test]
async fn a_resource_is_verified_and_shown_a_certificate_from_files_that_may_be_renewed() {
    let (site, host, right, installed) = (Site::new(), Host::new(), Pki::create(), Pki::create());
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|name| right.file(name));
    let server = format!(
        "server {{ listen {} ssl http2; ssl_certificate {cert}; ssl_certificate_key {key};
           ssl_client_certificate {ca}; ssl_verify_client optional_no_ca;
           return 200 '$ssl_client_verify $server_protocol $http_picket_fence'; }}",
        host.at(27420)
    );
    let _nginx = nginx::start(command(NGINX), &site.path().join("nginx"), &server).await;
    let yaml = format!(
        "service: s\nleases: {{ leader: {{ pin: process }} }}\nresources:\n  \
         r: {{ url: 'https://{}', listen: '$IP:27430', lease: leader, fence: resource, {} }}\n",
        host.at(27420),
        block(&installed, "client"),
    );
    let member = site.member("a", &yaml).run().await;
    let fence = member.wait_for_fence("leader", 0).await;
    let call = Call::put(&format!("http://{}/x", member.host.at(27430)), "");
    call.clone().send().await.assert_refused(502, "unreachable");
    for name in ["ca.crt", "client.crt", "client.key"] {
        fs::copy(right.file(name), installed.file(name)).unwrap();
    }
    assert_eq!(call.clone().send().await.text(), format!("SUCCESS HTTP/1.1 {fence}"));
    assert_eq!(call.h2c().send().await.text(), format!("SUCCESS HTTP/2.0 {fence}"));
}

#[tokio::test]
async fn http2_over_tls_reaches_an_http1_application_and_its_invocation_ends_with_the_answer() {
    let (app, pki) = (Resource::start().await, Pki::create());
    let legs = Legs::with(app.address, &format!("listen: {{ {} }}", block(&pki, "server"))).await;
    let tls = Tls { server_name: Some("store.test".into()), ..pki.client() };
    let connector = TlsConnector::from(picket::tls::client(&tls, &["h2"]).unwrap().get());
    for leg in [Admitted, Forwarded] {
        let stream = TcpStream::connect(legs.address(leg)).await.unwrap();
        let name = picket::tls::server_name(&tls, "").unwrap();
        let mut sender = http2::client(connector.connect(name, stream).await.unwrap()).await;
        let mut request = http2::post(&format!("https://store.test/{leg:?}"));
        for (name, value) in [("content-length", "2"), ("cookie", "a=1"), ("cookie", "b=2")] {
            request.headers_mut().append(name, value.parse().unwrap());
        }
        let (answer, mut upload) = sender.send_request(request, false).unwrap();
        upload.send_data("hi".into(), false).unwrap();
        assert_eq!(within("the answer", answer).await.unwrap().status(), 200);
        pause().await;
        let _ = upload.send_data("".into(), true);

        let arrival = app.arrivals().pop().unwrap();
        assert_eq!(
            (arrival.version, arrival.header("cookie")),
            (http::Version::HTTP_11, Some("a=1; b=2"))
        );
        let context = Call::get(&format!("http://{}/v1/context", legs.owner.api()))
            .header("picket-context", arrival.header("picket-context").unwrap());
        context.send().await.assert_refused(409, "revoked");
    }
    let plain = Call::get(&format!("{}/x", legs.owner.url()));
    wait_until("plain HTTP to be turned away", async || plain.clone().try_send().await.is_err())
        .await;
}
