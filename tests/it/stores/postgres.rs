use std::fs;

use picket::config::{Login, Secret, StoreConfig, StoreUrl, Tls};
use picket::store::{Change, Record, Swap};

use super::suite::{self, Watch, member, refusal};
use crate::support::servers::{Pki, Postgres};
use crate::support::store::{config, put, shard};
use crate::support::wait::wait_until;

fn at(url: &str) -> StoreConfig {
    config(StoreUrl::Postgres(Secret(url.to_owned())))
}

#[tokio::test]
async fn postgres_passes_the_suite_directly_and_through_pgbouncer() {
    let postgres = Postgres::start();
    postgres.sql("ALTER ROLE postgres SET default_transaction_isolation = serializable");
    let direct = at(&postgres.url("postgres"));
    let creators = (0..6).map(|_| async { member(&direct).get(&shard("jobs.0")).await });
    assert_eq!(futures_util::future::join_all(creators).await, vec![Ok(None); 6]);
    suite::run_with(&direct).await;

    let (_pooler, port) = postgres.pooler(&["postgres"]);
    suite::run_with(&at(&format!("postgres://postgres@127.0.0.1:{port}/postgres"))).await;
}

/// `now()` stands still in a transaction, and so does a snapshot. Neither may judge a write.
#[tokio::test]
async fn a_postgres_write_that_has_waited_is_judged_and_numbered_by_the_present() {
    let postgres = Postgres::start();
    postgres.sql("ALTER ROLE postgres SET default_transaction_isolation = 'repeatable read'");
    let url = postgres.url("postgres");
    let [late, other] = [(); 2].map(|()| member(&at(&url)));
    let (taken, free) = (shard("jobs.0"), shard("jobs.1"));
    let version = put(&*late, &taken, None, "{}").await;

    let (rival, io) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(io);
    rival.batch_execute("BEGIN; SELECT FROM picket_counters FOR UPDATE").await.unwrap();
    let overtake = async {
        let waiting = async || rival.query("SELECT FROM pg_locks WHERE NOT granted", &[]).await;
        wait_until("both writes to wait", async || waiting().await.unwrap().len() == 2).await;
        let grant = "UPDATE picket_counters SET version = 900;
                     UPDATE picket_records SET version = 900; COMMIT";
        rival.batch_execute(grant).await.unwrap();
    };
    let (late, other, ()) = tokio::join!(
        late.swap(&taken, Some(version), "{}"),
        put(&*other, &free, None, "{}"),
        overtake
    );
    assert_eq!((late, other > 900), (Ok(Swap::Conflict), true));
}

#[tokio::test]
async fn postgres_watch_needs_no_notification() {
    let postgres = Postgres::start();
    let store = member(&at(&postgres.url("postgres")));
    put(&*store, &shard("jobs.0"), None, "{}").await;
    let mut watch = Watch::start(store.clone()).await;
    watch.assert_follows(&*store).await;
    postgres.sql(
        "UPDATE picket_counters SET version = 900;
         UPDATE picket_records SET version = 900 WHERE id = 'jobs.0'",
    );
    let record = Record { name: shard("jobs.0"), version: 900, value: "{}".into() };
    while watch.next().await != Change::Written(record.clone()) {}
}

#[tokio::test]
async fn postgres_logins_use_tls_and_new_passwords_and_refusals_name_the_cause() {
    let pki = Pki::create();
    let postgres = Postgres::start_with_tls(&pki);
    postgres.sql("CREATE ROLE locked LOGIN PASSWORD 'first-secret'; REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    let password_file = pki.file("password");
    fs::write(&password_file, "first-secret\n").unwrap();
    let good = StoreConfig {
        tls: Some(Tls { server_name: Some("store.test".into()), ..pki.client() }),
        login: Login { password_file: Some(password_file.clone().into()), ..Login::default() },
        ..at(&format!("{}?sslmode=verify-full", postgres.url("locked")))
    };
    let store = member(&good);
    let error = refusal(&*store).await;
    assert!(error.contains("needs CREATE on its schema"), "{error}");
    put(&*member(&at(&postgres.url("postgres"))), &shard("jobs.0"), None, "{}").await;
    postgres
        .sql("GRANT SELECT, INSERT, UPDATE, DELETE ON picket_records, picket_counters TO locked");
    put(&*store, &shard("jobs.1"), None, "{}").await;

    let wrong = at(&postgres.url("locked:wrong-secret"));
    let error = refusal(&*member(&wrong)).await;
    assert!(error.contains("check `user`, `tls` and pg_hba.conf"), "{error}");
    let error = refusal(&*member(&StoreConfig { tls: good.tls.clone(), ..wrong })).await;
    assert!(
        error.contains("check `user` and the password") && !error.contains("secret"),
        "{error}"
    );
    for tls in
        [Pki::create().client(), Tls { server_name: Some("other.test".into()), ..pki.client() }]
    {
        let error = refusal(&*member(&StoreConfig { tls: Some(tls), ..good.clone() })).await;
        assert!(error.contains("invalid peer certificate"), "{error}");
    }
    let error =
        picket::store::open(&at("postgres://a@127.0.0.1/db?my-secret=1"), "jobs").err().unwrap();
    assert!(!format!("{error:#}").contains("secret"), "{error:#}");

    postgres.sql("ALTER ROLE locked PASSWORD 'second-secret'");
    fs::write(&password_file, "second-secret").unwrap();
    postgres.sql(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'locked'",
    );
    // The first call may still find the old connection.
    let _ = store.get(&shard("jobs.0")).await;
    put(&*store, &shard("jobs.2"), None, "{}").await;
}

#[tokio::test]
async fn postgres_replica_is_unused_until_promoted_and_then_repeats_no_version() {
    let primary = Postgres::start();
    let (store, name) = (member(&at(&primary.url("postgres"))), shard("jobs.0"));
    let replicated = put(&*store, &name, None, "{}").await;
    let replica = primary.lagging_replica();
    let mut lost = replicated;
    for _ in 0..5 {
        lost = put(&*store, &name, Some(lost), "{}").await;
    }
    let store = member(&at(&replica.url("postgres")));
    let error = refusal(&*store).await;
    assert!(error.contains("does not allow writes"), "{error}");

    replica.sql("SELECT pg_promote()");
    assert_eq!(store.swap(&name, Some(lost), "{}").await, Ok(Swap::Conflict));
    let promoted = put(&*store, &name, Some(replicated), "{}").await;
    assert!(promoted > lost + 1_000_000_000_000, "{promoted}");

    // As after pg_upgrade, which starts the timelines again.
    replica.sql("UPDATE picket_counters SET timeline = 7");
    assert!(put(&*store, &name, Some(promoted), "{}").await > promoted);
}
