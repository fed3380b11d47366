//! Each case spoils one thing in a sound config. A snapshot holds every message.

use super::{edit, read, refusal};

const SOUND: &str = "service: shop
app: { url: 'http://127.0.0.1:8080' }
store: { ttl: 8s }
listen: { api: '127.0.0.1:0', outbound: '127.0.0.1:0' }
leases:
  main: { shards: 4 }
  solo: {}
resources:
  db: { url: 'http://db/v1', lease: main, route: '/o/{id}', key: path.id, fence: gate }
  cache: { url: 'tcp://cache:6379', listen: '127.0.0.1:6379', lease: solo, fence: none }
  pg: { url: 'postgres://pg/shop', lease: main, fence: sql }
channels:
  events: { kind: topic, schemas: { Made: { identity: body.id } } }
operations:
  put:
    input: { route: 'PUT /o/{order}' }
    owner: { lease: main, key: path.order }
    requires: { serialization: path.order }
    steps:
      - { transaction: save, resource: db, does: [{ read: old }], outputs: { new: save.old } }
      - { branch: save.new, then: [{ external: mail }], else: [] }
      - { publish: tell, to: events, schema: Made, with: { body.id: body.id } }
      - { return: { from: [] } }
  take: { input: { channel: events } }
#more
";

/// The messages, each of which must point at a line and offer a mend.
fn messages(cases: &[(&str, &str)]) -> String {
    read(SOUND, &[]).unwrap();
    let message = |(old, new): &(&str, &str)| {
        let error = refusal(&edit(SOUND, old, new)).replace("/etc/picket/", "");
        assert!(error.contains("--> picket.yaml:") && error.contains("= help: "), "{error}");
        error + "\n\n"
    };
    cases.iter().map(message).collect()
}

#[test]
fn a_malformed_file_is_refused() {
    let told = messages(&[
        ("service: shop\n", ""),
        ("service: shop", "service: shop/eu"),
        ("leases:", "leasses:"),
        ("#more", "leasses:"),
        ("#more", "service: other"),
        ("#more", "---\nservice: other"),
        ("#more", "include: [missing.yaml]"),
        ("#more", "threads: 0"),
        ("  solo", "\tsolo"),
        ("solo: {}", "solo: []"),
        ("shards: 4", "shards: many"),
        ("shards: 4", "shards: 65537"),
        ("ttl: 8s", "ttl: 8"),
        ("fence: gate", "fence: gates"),
        ("'PUT /o/{order}'", "PUT /o/{order}"),
        ("PUT /o/{order}", "PUT /o/:order"),
        ("PUT /o/{order}", "PTU /o/{order}"),
        ("PUT /o/{order}", "PUT /o/{*order}/x"),
        ("key: path.id", "key: id"),
        ("http://db/v1", "db:9000"),
        ("http://db/v1", "http://db:99999"),
    ]);
    insta::assert_snapshot!(told);
}

#[test]
fn what_could_not_be_enforced_is_refused() {
    let told = messages(&[
        ("ttl: 8s", "ttl: 8s, renew: 4s"),
        ("ttl: 8s", "url: 'sqlite::memory:'"),
        ("ttl: 8s", "url: 'redis://cache'"),
        ("ttl: 8s", "tls: {}"),
        ("ttl: 8s", "url: 'etcd://e', tls: { cert_file: a.crt }"),
        ("api: '127.0.0.1:0'", "api: '0.0.0.0:0'"),
        ("api: '127.0.0.1:0'", "api: '127.0.0.1:6379'"),
        ("api: '127.0.0.1:0'", "advertise: '0.0.0.0:7410'"),
        ("listen: '127.0.0.1:6379'", "listen: '[::]:6379'"),
        ("app: { url: 'http://127.0.0.1:8080' }", ""),
        ("shards: 4", "shards: 4, pin: process"),
        ("solo: {}", "solo: { shards: 2 }"),
        ("solo: {}", "solo: { budget: { effects: 3 } }"),
        ("solo: {}", "solo: { pin: context }"),
        (", key: path.id", ""),
        ("key: path.id", "key: path.ids"),
        ("'/o/{id}'", "'/{tenant}/{id}'"),
        (", fence: gate", ""),
        ("fence: gate", "fence: sql"),
        ("fence: gate", "fence: gate, tls: {}"),
        ("fence: gate", "fence: gate, writes: PUT /o"),
        ("fence: gate", "fence: { query: { v: '1' } }"),
        ("fence: gate", "fence: { headers: { Host: '{fence}' } }"),
        ("fence: none", "fence: gate"),
        ("listen: '127.0.0.1:6379', ", ""),
        ("fence: sql", "fence: gate"),
        (
            "'postgres://pg/shop', lease: main, fence: sql",
            "'http://DB.:80/v1/', lease: solo, fence: none",
        ),
        ("{ channel: events }", "{ route: 'put /o/{x}/' }"),
        ("main, key: path.order", "main"),
        ("{ channel: events }", "{ channel: events }, owner: { lease: solo }"),
        (
            "{ channel: events }",
            "{ channel: events, route: /e }, owner: { lease: main, key: grouping_key }",
        ),
        ("#more", "tenants: { client_certificate: true }"),
        ("#more", "tenants: { jwt: { keys_file: k.pem, issuer: i } }"),
        ("#more", "tenants: { header: { name: X-Who, from: '::1' }, allow: {} }"),
        (
            "#more",
            "tenants:\n  header: { name: X-Who, from: '::1' }\n  allow: { a: , b: { identities: a } }",
        ),
    ]);
    insta::assert_snapshot!(told);
}

#[test]
fn facts_that_do_not_fit_are_refused() {
    let told = messages(&[
        ("kind: topic", "kind: topic, ordering: partition"),
        ("{ channel: events }", "{ channel: event }"),
        ("{ channel: events }", "{ channel: events, schemas: [Maid] }"),
        ("{ channel: events }", "{ delivery: at_least_once }"),
        ("key: path.order", "key: grouping_key"),
        ("key: path.order", "key: []"),
        ("key: path.order", "key: now"),
        ("serialization: path.order", "serialization: [path.order, body.id]"),
        ("serialization: path.order", "idempotency: { key: save.new }"),
        ("resource: db", "resource: dbs"),
        ("resource: db", "retry: never"),
        ("resource: db", "commit_key: []"),
        ("{ read: old }", "{ update: { where: path.order } }"),
        ("branch: save.new", "branch: save.old"),
        ("branch: save.new", "branch: save.now"),
        ("branch: save.new", "branch: path.id"),
        ("external: mail", "external: save"),
        ("external: mail", "external: mail, request: mail"),
        ("external: mail", "request: r, to: take"),
        ("external: mail", "request: r, to: billing.charge"),
        ("external: mail", "match: save.new"),
        ("kind: topic", "kind: outbox"),
        ("from: []", "from: mail"),
        ("[{ external: mail }], else: []", "[complete], else: [complete]"),
    ]);
    insta::assert_snapshot!(told);
}

#[test]
fn mistakes_in_different_parts_are_told_in_one_run() {
    let spoilt = edit(&edit(SOUND, "ttl: 8s", "ttl: 1ms"), "fence: sql", "fence: none");
    assert_eq!(refusal(&spoilt).matches("error: ").count(), 2);
}
