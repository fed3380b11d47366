use std::process::Command;

use picket::fence::Fence;
use picket::sql::Marks;

use super::{App, Bank, SHARD, fails, guard};
use crate::support::servers::output;

const LEVELS: [&str; 4] = ["READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
const DEPOSIT: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 1;";

#[tokio::test]
async fn only_the_current_fence_passes_at_every_isolation_level_and_through_pgbouncer() {
    let bank = Bank::with_triggers_on(&["accounts"]);
    let (_pooler, port) = bank.postgres.pooler(&["app"]);
    let mut fence = 1;
    for url in [bank.postgres.url("app"), format!("postgres://app@127.0.0.1:{port}/postgres")] {
        let (app, other) = (App::connect(&url).await, App::connect(&url).await);
        for level in LEVELS {
            let begin = format!("BEGIN ISOLATION LEVEL {level};");
            fence += 2;
            bank.raise(fence).await.unwrap();
            let under = |fence| format!("{begin} {} {DEPOSIT} COMMIT", guard(fence));
            assert_eq!(app.run(&under(fence - 1)).await, fails("PK002"), "{level}");
            assert_eq!(app.run(&under(fence + 1)).await, fails("PK003"), "{level}");

            // One fence's transactions run side by side.
            other.run(&format!("{begin} {}", guard(fence))).await.unwrap();
            app.run(&under(fence)).await.unwrap();
            other.run("COMMIT").await.unwrap();
            app.run(&format!("{begin} SET TRANSACTION READ ONLY; {} COMMIT", guard(fence)))
                .await
                .unwrap();
            assert_eq!(
                app.run(DEPOSIT).await,
                fails("PK001"),
                "the fence outlived its transaction"
            );

            // A snapshot from before the takeover is no way round.
            app.run(&format!("{begin} SELECT FROM accounts")).await.unwrap();
            bank.raise(fence + 1).await.unwrap();
            let expected = if level.starts_with("READ") { "PK002" } else { "40001" };
            assert_eq!(app.run(&guard(fence)).await, fails(expected), "{level}");
        }
    }
    assert_eq!(bank.balance(), "8");
}

#[tokio::test]
async fn a_frozen_client_neither_blocks_the_new_owner_nor_commits_after_it() {
    let bank = Bank::with_triggers_on(&[]);
    let bystander = bank.app().await;
    bystander.run("BEGIN; SELECT pg_advisory_xact_lock_shared(1)").await.unwrap();
    for (fence, level) in (1..).zip(LEVELS) {
        bank.raise(fence).await.unwrap();
        let frozen = bank.app().await;
        frozen
            .run(&format!("BEGIN ISOLATION LEVEL {level}; {} {DEPOSIT}", guard(fence)))
            .await
            .unwrap();
        bank.raise(fence + 1).await.unwrap();
        bank.app().await.run(&format!("{} {DEPOSIT}", guard(fence + 1))).await.unwrap();
        assert!(frozen.run("COMMIT").await.is_err(), "{level}");
        assert_eq!(bank.balance(), fence.to_string());
    }
    bystander.run("COMMIT").await.unwrap();
}

#[tokio::test]
async fn a_raise_waits_for_the_old_fence_and_spares_the_current_one() {
    let bank = Bank::with_triggers_on(&[]);
    let (app, sidecar) = (bank.app().await, App::connect(&bank.postgres.url("sidecar")).await);
    bank.raise(5).await.unwrap();
    app.run(&format!("BEGIN; {} {DEPOSIT}", guard(5))).await.unwrap();

    // Neither a repeat, nor a late raise, nor another's grant of the same fence ends it.
    bank.raise(5).await.unwrap();
    assert!(bank.raise(4).await.unwrap_err().contains("add 5 or more to store.fence_offset"));
    let other = Marks::new(&picket::config::load(&bank.member.config).unwrap()).unwrap();
    let error = other.raise(0, 0, Fence::new(5).unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("store.fence_offset"), "{error}");

    let raise = format!("SELECT picket.raise_mark('{SHARD}', 6, 'patient', 60000)");
    let commit = async {
        let waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        while app.0.query(waiting, &[]).await.unwrap().is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        app.run("COMMIT").await
    };
    assert_eq!(tokio::join!(sidecar.run(&raise), commit), (Ok(()), Ok(())));
    assert_eq!(bank.balance(), "1");

    app.run(&format!("BEGIN; {} {DEPOSIT} PREPARE TRANSACTION 'old'", guard(6))).await.unwrap();
    assert!(bank.raise(7).await.unwrap_err().contains("pg_prepared_xacts"));
    app.run("ROLLBACK PREPARED 'old'").await.unwrap();
    bank.raise(7).await.unwrap();
}

#[tokio::test]
async fn what_is_not_installed_or_granted_is_named() {
    let bank = Bank::bare();
    assert!(bank.raise(1).await.unwrap_err().contains("run the output of `picket sql`"));
    bank.install(&[]);
    bank.raise(1).await.unwrap();

    let app = bank.app().await;
    for sql in ["SELECT picket.raise_mark('x', 9, '', 0)", "UPDATE picket.marks SET fence = 9"] {
        assert_eq!(app.run(sql).await, fails("42501"));
    }
    assert_eq!(app.run("SELECT picket.guard(NULL, NULL)").await, fails("PK001"));
    assert_eq!(app.run("SELECT picket.guard('no/such/0', 1)").await, fails("PK003"));

    bank.postgres.sql("REVOKE pg_signal_backend FROM admin");
    app.run(&format!("BEGIN; {}", guard(1))).await.unwrap();
    assert!(bank.raise(2).await.unwrap_err().contains("needs pg_signal_backend"));

    let unknown = bank.member.command(&["sql", "--resource", "nowhere"]).output().unwrap();
    assert_eq!((unknown.status.code(), unknown.stdout.len()), (Some(2), 0));
}

#[tokio::test]
async fn the_snippet_in_the_docs_is_fenced() {
    let bank = Bank::with_triggers_on(&["accounts"]);
    bank.raise(1 << 40).await.unwrap();
    let (_, snippet) = include_str!("../../../docs/postgresql.md").split_once("```python").unwrap();
    let program = format!(
        "{}\ndb = psycopg.connect('{}')\nfor fence in 7, 1 << 40:\n  \
         print(deposit(db, {{'Picket-Shard': '{SHARD}', 'Picket-Fence': str(fence)}}, 1, 30))",
        snippet.split_once("```").unwrap().0,
        bank.postgres.url("app"),
    );
    assert_eq!(
        output(Command::new("/usr/bin/python3").args(["-c", &program])).unwrap(),
        "False\nTrue"
    );
    assert_eq!(bank.balance(), "30");
}
