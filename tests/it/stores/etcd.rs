use std::fs;
use std::time::Duration;

use picket::config::{Login, Secret, StoreConfig, Tls};
use picket::store::Kind;

use super::suite::{self, Watch, member, refusal};
use crate::support::servers::{Etcd, Pki, command, output};
use crate::support::store::{config, put, shard};

#[tokio::test]
async fn etcd_passes_the_suite() {
    let etcd = Etcd::start(3);
    suite::run_with(&config(etcd.store_url())).await;
}

#[tokio::test]
async fn etcd_logins_outlast_tokens_and_passwords_and_refusals_name_the_cause() {
    let pki = Pki::create();
    let etcd = Etcd::start_with_tls(&pki);
    let password_file = pki.file("password");
    fs::write(&password_file, "first-secret\n").unwrap();
    let user = Some("picket".to_owned());
    let login = Login {
        user: user.clone(),
        password: None,
        password_file: Some(password_file.clone().into()),
    };
    let good = StoreConfig { tls: Some(pki.client()), login, ..config(etcd.store_url()) };
    let (store, name) = (member(&good), shard("jobs.0"));
    let version = put(&*store, &name, None, "{}").await;

    for step in [
        "user add root:root",
        "user grant-role root root",
        "user add picket:first-secret",
        "role add picket",
        "role grant-permission picket --prefix readwrite /picket/jobs/",
        "user grant-role picket picket",
        "auth enable",
    ] {
        etcd.ctl(step);
    }
    let version = put(&*store, &name, Some(version), "{}").await;
    let mut watch = Watch::start(member(&good)).await;
    // Long enough for the token to expire.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    let version = put(&*store, &name, Some(version), "{}").await;
    assert!(refused_tokens(&etcd, &pki) > 0, "the token did not expire");
    watch.assert_follows(&*store).await;

    let password = Some(Secret("wrong-secret".into()));
    let wrong =
        StoreConfig { login: Login { user, password, password_file: None }, ..good.clone() };
    let error = refusal(&*member(&wrong)).await;
    assert!(
        error.contains("check store.user and the password") && !error.contains("secret"),
        "{error}"
    );
    let error = refusal(&*picket::store::open(&good, "other").unwrap()).await;
    assert!(error.contains("needs readwrite on the prefix /picket/other/"), "{error}");
    for tls in [
        None,
        Some(Pki::create().client()),
        Some(Tls { server_name: Some("other.test".into()), ..pki.client() }),
        Some(Tls { cert_file: None, key_file: None, ..pki.client() }),
    ] {
        let error = refusal(&*member(&StoreConfig { tls, ..good.clone() })).await;
        assert!(error.contains("store.tls"), "{error}");
    }

    for step in
        ["user delete picket", "user add picket:second-secret", "user grant-role picket picket"]
    {
        etcd.ctl(&format!("--user root:root {step}"));
    }
    fs::write(&password_file, "second-secret\n").unwrap();
    put(&*store, &name, Some(version), "{}").await;
}

fn refused_tokens(etcd: &Etcd, pki: &Pki) -> u32 {
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|name| pki.file(name));
    let url = format!("https://127.0.0.1:{}/metrics", etcd.ports[0]);
    let curl = format!("curl -sS --noproxy * --cacert {ca} --cert {cert} --key {key} {url}");
    let metrics = output(&mut command(&curl)).unwrap();
    let refusals = metrics.lines().filter(|line| line.contains(r#"grpc_code="Unauthenticated""#));
    refusals.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
}

#[tokio::test]
async fn etcd_watch_goes_on_after_a_restart_and_a_compaction() {
    let mut etcd = Etcd::start(1);
    let store = member(&config(etcd.store_url()));
    let mut watch = Watch::start(store.clone()).await;
    watch.assert_follows(&*store).await;
    // The watch cannot run meanwhile, since this blocks its thread.
    etcd.nodes[0].stop();
    etcd.nodes[0].start();
    etcd.wait_for(0);
    etcd.ctl("put /picket/jobs/shape/missed {}");
    etcd.ctl("put elsewhere 1");
    etcd.ctl(&format!("compact {}", etcd.status(0)["header"]["revision"]));

    assert_eq!(watch.next().await, picket::store::Change::Unknown);
    assert_eq!(store.list(Kind::Shape).await.unwrap().len(), 1);
    watch.assert_follows(&*store).await;
}
