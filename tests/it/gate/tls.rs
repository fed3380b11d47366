//! TLS on both sides of the gate, with curl for a client.

use std::fs;

use super::{Scene, yaml};
use crate::support::process::{Process, command};
use crate::support::servers::Pki;

fn listen_tls(pki: &Pki) -> String {
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|name| pki.file(name));
    format!("listen: {{ tls: {{ ca_file: {ca}, cert_file: {cert}, key_file: {key} }} }}\n")
}

/// Whether a stamped write gets through, from a client that trusts `trusted`.
async fn curl_writes(scene: &Scene, version: &str, trusted: &Pki, own: Option<&Pki>) -> bool {
    let (fence, mut curl) = (scene.grant().await, command("curl"));
    curl.args(["-fsS", version, "-XPUT", "-d1", "-H", &format!("Picket-Fence: {fence}")]);
    curl.args(["--connect-to", &format!("::{}", scene.gate.inbound()), "https://store.test/x"]);
    curl.args(["--cacert", &trusted.file("ca.crt")]);
    if let Some(own) = own {
        curl.args(["--cert", &own.file("client.crt"), "--key", &own.file("client.key")]);
    }
    let passed =
        Process::spawn(&mut curl, &scene.site.path().join("curl")).exited().await.success();
    assert_eq!(scene.resource.arrivals().iter().any(|it| it.fence() == Some(fence)), passed);
    passed
}

#[tokio::test]
async fn the_gate_demands_a_client_certificate_and_picks_up_renewed_files() {
    let (served, first, second) = (Pki::create(), Pki::create(), Pki::create());
    let install = |pki: &Pki| {
        for name in ["ca.crt", "server.crt", "server.key"] {
            fs::copy(pki.file(name), served.file(name)).unwrap();
        }
    };
    install(&first);
    let scene = Scene::with(yaml(1, "") + &listen_tls(&served), &[]).await;
    for version in ["--http1.1", "--http2"] {
        assert!(curl_writes(&scene, version, &first, Some(&first)).await);
        assert!(!curl_writes(&scene, version, &first, None).await);
        assert!(!curl_writes(&scene, version, &first, Some(&second)).await);
    }
    install(&second);
    assert!(curl_writes(&scene, "--http2", &second, Some(&second)).await);
    assert!(!curl_writes(&scene, "--http2", &second, Some(&first)).await);
}

#[tokio::test]
async fn the_gate_checks_its_upstreams_certificate_and_shows_its_own() {
    let pki = Pki::create();
    // An observing gate with a store of its own is a TLS server that demands a certificate.
    let upstream = Scene::with(yaml(1, "") + &listen_tls(&pki), &["--observe"]).await;
    let mut scene = Scene::start("").await;
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|name| pki.file(name));
    for (name, status) in [("other.test", 502), ("store.test", 200)] {
        scene.gate.kill().await;
        let flags = format!(
            "--upstream-ca-file {ca} --upstream-cert-file {cert} --upstream-key-file {key} --upstream-server-name {name}"
        );
        let (url, flags) =
            (format!("https://{}", upstream.gate.inbound()), Vec::from_iter(flags.split(' ')));
        scene.gate = scene.site.member("gate", &scene.yaml).gate("ledger", &url, &flags).await;
        assert_eq!(scene.put(scene.grant().await, "/x", name).send().await.status, status);
    }
    assert_eq!(upstream.resource.arrivals().len(), 1);
}
