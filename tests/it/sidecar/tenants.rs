//! Nothing is both unauthenticated and admitted, on the owner or through another member.

use std::fs;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::{LONG_TTL, Pod, SHARDS, Service, api, wait_for_spread};
use crate::support::http::Call;
use crate::support::nginx::{self, NGINX};
use crate::support::picket::Host;
use crate::support::process::{self, Process};
use crate::support::resource::{Resource, answer};
use crate::support::servers::{Pki, command, output};
use crate::support::wait::wait_until;

pub struct Issuer {
    id: &'static str,
    key: KeyPair,
}

impl Issuer {
    pub fn new(id: &'static str) -> Self {
        Self { id, key: KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap() }
    }

    fn jwks(&self) -> String {
        let (x, y) = self.key.public_key_raw()[1..].split_at(32);
        let [x, y] = [x, y].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
        json!({ "keys": [{ "kty": "EC", "crv": "P-256", "kid": self.id, "x": x, "y": y }] })
            .to_string()
    }

    pub fn token(&self, subject: &str) -> String {
        self.sign(&claims(subject))
    }

    fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.id.into()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &EncodingKey::from_ec_der(self.key.serialized_der()))
            .unwrap()
    }

    /// A service that trusts this issuer's key, from a PEM file.
    pub async fn service(&self, allow: &str) -> Service {
        let service =
            Service::new(LONG_TTL, &format!("{}{allow}", jwt("keys_file: key.pem"))).await;
        fs::write(service.site.path().join("key.pem"), self.key.public_key_pem()).unwrap();
        service
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn claims(subject: &str) -> Value {
    json!({ "iss": "login", "aud": "bank", "sub": subject, "exp": now() + 3600 })
}

fn jwt(keys: &str) -> String {
    format!("tenants:\n  jwt: {{ {keys}, issuer: login, audience: bank }}\n")
}

pub fn bearing(call: Call, token: &str) -> Call {
    call.header("authorization", format!("Bearer {token}"))
}

#[tokio::test]
async fn a_token_names_a_tenant_and_its_leases_on_the_owner_and_through_a_forward() {
    let issuer = Issuer::new("one");
    let service =
        issuer.service("  allow: { acme: { identities: [ann], leases: [accounts] } }").await;
    let (a, b) = service.pair().await;
    let id = a.own_account().await;

    for entry in [&a, &b] {
        let call =
            bearing(entry.revise(&id), &issuer.token("ann")).header("picket-tenant", "other");
        let handler = a.handler_of(call).await;
        assert_eq!(a.last().header("picket-tenant"), Some("acme"));
        service.write(&a, &id, &handler.context).header("picket-tenant", "other").send().await.ok();
        assert_eq!(service.ledger.arrivals().pop().unwrap().header("picket-tenant"), Some("acme"));
        handler.answer().await.ok();

        let task = bearing(entry.call("POST", "/compact", ""), &issuer.token("ann"));
        task.send().await.assert_refused(403, "forbidden");
        bearing(entry.revise(&id), &issuer.token("bob"))
            .send()
            .await
            .assert_refused(403, "forbidden");
    }
    let explicit = api(&a, "POST", "invocations", r#"{"lease":"maintenance"}"#);
    explicit.send().await.assert_refused(401, "unauthenticated");
    assert_eq!(a.app.arrivals().len(), 2);
    b.call("POST", "/unguarded", "").send().await.ok();
}

#[tokio::test]
async fn each_bad_token_is_refused_with_its_cause_before_any_queue() {
    let issuer = Issuer::new("one");
    let service = issuer.service("").await;
    let a = service.alone().await;
    let _has_the_key = a.handler_of(bearing(a.revise("7"), &issuer.token("ann"))).await;
    let changed = |name: &str, value: Option<Value>| {
        let mut claims = claims("ann");
        claims.as_object_mut().unwrap().remove(name);
        claims.as_object_mut().unwrap().extend(value.map(|value| (name.into(), value)));
        issuer.sign(&claims)
    };
    let encode = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let public_as_secret = EncodingKey::from_secret(issuer.key.public_key_raw());

    for (token, cause) in [
        ("guess".into(), "not a signed JWT"),
        (
            format!("{}.{}.", encode(json!({ "alg": "none" })), encode(claims("ann"))),
            "not a signed JWT",
        ),
        (Issuer::new("one").token("ann"), "no known key"),
        (
            jsonwebtoken::encode(&Header::default(), &claims("ann"), &public_as_secret).unwrap(),
            "no known key",
        ),
        (changed("exp", Some(json!(now() - 5))), "has expired"),
        (changed("exp", None), "`exp`"),
        (changed("nbf", Some(json!(now() + 600))), "not valid yet"),
        (changed("iss", Some(json!("other"))), "another issuer"),
        (changed("aud", Some(json!("other"))), "another audience"),
        (changed("aud", None), "`aud`"),
        (changed("sub", None), "`sub`"),
    ] {
        let refused = bearing(a.revise("7"), &token).send().await;
        refused.assert_refused(401, "unauthenticated");
        assert!(refused.text().contains(cause), "{cause}: {refused:?}");
    }
    a.revise("7").send().await.assert_refused(401, "unauthenticated");
    assert_eq!(a.app.arrivals().len(), 1);
}

#[tokio::test]
async fn a_token_that_was_accepted_stops_working_when_it_expires() {
    let issuer = Issuer::new("one");
    let service = issuer.service("").await;
    let a = service.alone().await;
    let mut claims = claims("ann");
    claims["exp"] = json!(now() + 4);
    let call = bearing(a.revise("7"), &issuer.sign(&claims));
    call.clone().send().await.ok();
    wait_until("the token to expire", async || call.clone().send().await.status == 401).await;
}

/// A new key starts to work, and the one that it replaces stops.
async fn assert_rotates(pod: &Pod, publish: impl Fn(String)) {
    let (old, new) = (Issuer::new("old"), Issuer::new("new"));
    let (with_old, with_new) = (old.token("ann"), new.token("ann"));
    let status = async |token: &str| bearing(pod.revise("7"), token).send().await.status;
    publish(old.jwks());
    wait_until("the first key", async || status(&with_old).await == 200).await;
    assert_eq!(status(&with_new).await, 401);
    publish(new.jwks());
    wait_until("the second key", async || status(&with_new).await == 200).await;
    assert_eq!(status(&with_old).await, 401);
}

#[tokio::test]
async fn keys_from_a_jwks_url_are_awaited_and_rotate() {
    let login = Resource::start().await;
    let service = Service::new(LONG_TTL, &jwt(&format!("jwks_url: '{}/keys'", login.url()))).await;
    let a = service.alone().await;
    let early = bearing(a.revise("7"), &Issuer::new("old").token("ann"));
    early.send().await.assert_refused(502, "unreachable");
    assert_rotates(&a, |keys| login.answer_with(move |_| Some(answer(200, keys.clone())))).await;
}

#[tokio::test]
async fn keys_from_a_file_rotate_and_a_file_that_holds_none_stops_the_start() {
    let service = Service::new(LONG_TTL, &jwt("keys_file: keys.json")).await;
    let publish = |keys: String| fs::write(service.site.path().join("keys.json"), keys).unwrap();
    publish(json!({ "jwks_uri": "http://login.test/keys" }).to_string());
    let member =
        service.site.member("a", &service.yaml).env("PICKET_APP__URL", service.ledger.url());
    let ended = member.output(&["run"]).await;
    assert!(!ended.status.success() && ended.stderr.contains("no JWKS document"), "{ended:?}");

    publish(Issuer::new("first").jwks());
    assert_rotates(&service.alone().await, publish).await;
}

#[tokio::test]
async fn rsa_and_ed25519_keys_work_from_pem_and_from_a_jwks_over_verified_https() {
    use Algorithm::{EdDSA, PS256, RS256, RS512};
    let generate =
        |kind| output(&mut command(&format!("openssl genpkey -algorithm {kind}"))).unwrap();
    let (pki, host) = (Pki::create(), Host::new());
    for (kind, algorithms) in [("RSA", &[RS256, RS512, PS256][..]), ("ED25519", &[EdDSA])] {
        let (own, foreign) = (generate(kind), generate(kind));
        let read = if kind == "RSA" { EncodingKey::from_rsa_pem } else { EncodingKey::from_ed_pem };
        let pair = KeyPair::from_pem(&own).unwrap();
        let (raw, encode) = (pair.public_key_raw(), |bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
        let jwk = match kind {
            // In DER, 2,048 bits of modulus lie between fixed tags, and the exponent comes last.
            "RSA" => json!({ "kty": "RSA", "n": encode(&raw[9..265]), "e": encode(&raw[267..]) }),
            _ => json!({ "kty": "OKP", "crv": "Ed25519", "x": encode(raw) }),
        };
        let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|it| pki.file(it));
        let server = format!(
            "server {{ listen {} ssl; ssl_certificate {cert}; ssl_certificate_key {key}; return 200 '{}'; }}",
            host.at(27420),
            json!({ "keys": [jwk] }),
        );
        let _login = nginx::start(process::command(NGINX), pki.file(kind).as_ref(), &server).await;
        fs::write(pki.file("key.pem"), pair.public_key_pem()).unwrap();

        let url = format!("jwks_url: 'https://{}/keys'", host.at(27420));
        for (keys, statuses) in [
            (format!("keys_file: {}", pki.file("key.pem")), [200, 401]),
            (format!("{url}, tls: {{ ca_file: {ca}, server_name: store.test }}"), [200, 401]),
            (format!("{url}, tls: {{ ca_file: {ca}, server_name: other.test }}"), [502, 502]),
        ] {
            let service = Service::new(LONG_TTL, &jwt(&keys)).await;
            let a = service.alone().await;
            for algorithm in algorithms {
                for (signer, status) in [&own, &foreign].into_iter().zip(statuses) {
                    let (header, signer) =
                        (Header::new(*algorithm), read(signer.as_bytes()).unwrap());
                    let token = jsonwebtoken::encode(&header, &claims("ann"), &signer).unwrap();
                    let reply = bearing(a.revise("7"), &token).send().await;
                    assert_eq!(reply.status, status, "{algorithm:?} with {keys}: {reply:?}");
                }
            }
        }
    }
}

/// Connections to any loopback address come from 127.0.0.1.
fn trusted_header(from: &str) -> String {
    format!("tenants: {{ header: {{ name: X-Tenant, from: [{from}] }} }}")
}

#[tokio::test]
async fn a_tenant_header_counts_only_from_the_ingress_and_posing_as_a_member_does_not_help() {
    let mut service = Service::new(LONG_TTL, &trusted_header("127.0.0.1")).await;
    let ingress = service.alone().await;
    service = service.replacing("[127.0.0.1]", "[192.0.2.0/24]");
    let owner = service.pod("b").await;
    wait_for_spread(&[&ingress, &owner], "accounts", SHARDS).await;
    let id = owner.own_account().await;

    let posing = format!("{};1;1;acme", "0".repeat(32));
    for call in [
        ingress.revise(&id),
        ingress.revise(&id).header("x-tenant", "acme").header("x-tenant", "other"),
        owner.revise(&id).header("x-tenant", "acme"),
        owner.revise(&id).header("picket-tenant", "acme"),
        owner.revise(&id).header("picket-forwarded", posing),
        owner.revise(&id).header("picket-forwarded", ";1;1;acme"),
    ] {
        call.send().await.assert_refused(401, "unauthenticated");
    }
    assert!(owner.app.arrivals().is_empty());
    ingress.revise(&id).header("x-tenant", "acme").send().await.ok();
    assert_eq!(owner.last().header("picket-tenant"), Some("acme"));
}

#[tokio::test]
async fn a_member_without_tenants_is_no_way_round_those_that_have_them() {
    let mut service = Service::new(LONG_TTL, "").await;
    let old = service.alone().await;
    service.yaml += &trusted_header("127.0.0.1");
    let new = service.pod("b").await;
    wait_for_spread(&[&old, &new], "accounts", SHARDS).await;
    let call = old.revise(&new.own_account().await).header("x-tenant", "acme");
    call.send().await.assert_refused(401, "unauthenticated");
}

#[tokio::test]
async fn a_resources_route_must_name_the_contexts_own_tenant() {
    let service = Service::new(LONG_TTL, &trusted_header("127.0.0.1"))
        .await
        .replacing("route: '/accounts/{id}'", "route: '/accounts/{tenant}/{id}'");
    let a = service.alone().await;
    let handler = a.handler_of(a.revise("7").header("x-tenant", "acme")).await;

    for method in ["PUT", "GET"] {
        let call = service.ledger(&a, method, "other/7");
        call.clone().send().await.assert_refused(428, "no-context");
        call.header("picket-context", &handler.context)
            .send()
            .await
            .assert_refused(403, "forbidden");
    }
    assert!(service.ledger.arrivals().is_empty());
    service.write(&a, "acme/7", &handler.context).send().await.ok();
}

/// The status that curl gets for an account over TLS: `000` where the handshake fails.
async fn curl(pod: &Pod, pki: &Pki, account: &str, certificate: Option<(&Pki, &str)>) -> String {
    let mut curl = process::command("curl");
    curl.args(["-s", "-XPUT", "-w%{http_code}", "-o/dev/null", "--cacert", &pki.file("ca.crt")]);
    if let Some((pki, name)) = certificate {
        let [cert, key] = ["crt", "key"].map(|it| pki.file(&format!("{name}.{it}")));
        curl.args(["--cert", &cert, "--key", &key]);
    }
    curl.args(["--connect-to", &format!("::{}", pod.inbound())]);
    curl.arg(format!("https://store.test/accounts/{account}"));
    let curl = Process::spawn(&mut curl, &pod.config.with_extension("curl"));
    curl.exited().await;
    curl.stdout()
}

fn listen_tls(pki: &Pki) -> String {
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|it| pki.file(it));
    format!(
        "listen: {{ tls: {{ ca_file: {ca}, cert_file: {cert}, key_file: {key}, server_name: store.test }} }}\n"
    )
}

#[tokio::test]
async fn a_client_certificate_names_the_tenant_through_a_forward_over_tls() {
    let (pki, other_authority) = (Pki::create(), Pki::create());
    pki.issue_for_uri("ann", "spiffe://bank/ann");
    let tenants = "tenants: { client_certificate: true, allow: { acme: { identities: ['spiffe://bank/ann'] } } }";
    let service = Service::new(LONG_TTL, &(listen_tls(&pki) + tenants)).await;
    let (a, b) = service.pair().await;
    let id = a.own_account().await;

    for entry in [&a, &b] {
        assert_eq!(curl(entry, &pki, &id, Some((&pki, "ann"))).await, "200");
        assert_eq!(a.last().header("picket-tenant"), Some("acme"));
        assert_eq!(curl(entry, &pki, &id, Some((&pki, "client"))).await, "403");
        assert_eq!(curl(entry, &pki, &id, Some((&other_authority, "client"))).await, "000");
        assert_eq!(curl(entry, &pki, &id, None).await, "000");
    }
    assert!(a.revise(&id).try_send().await.is_err(), "plain HTTP is served");
    assert_eq!(a.app.arrivals().len(), 2);
}

#[tokio::test]
async fn members_forward_over_tls_with_no_client_certificates() {
    let pki = Pki::create();
    let chain = ["server.crt", "ca.crt"].map(|it| fs::read_to_string(pki.file(it)).unwrap());
    fs::write(pki.file("server.crt"), chain.concat()).unwrap();
    let without_ca = format!("ca_file: {}, ", pki.file("ca.crt"));
    let service = Service::new(LONG_TTL, &listen_tls(&pki)).await.replacing(&without_ca, "");
    let (a, b) = service.pair().await;

    assert_eq!(curl(&b, &pki, &a.own_account().await, None).await, "200");
    assert_eq!(a.app.arrivals().len(), 1);
}
