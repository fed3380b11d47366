use super::{Bank, SHARD, fails, guard};
use crate::support::servers::{Postgres, output};

#[tokio::test]
async fn every_kind_of_write_needs_a_current_fence_of_the_tables_lease() {
    let bank = Bank::with_triggers_on(&["accounts"]);
    bank.install(&["accounts"]);
    bank.raise(5).await.unwrap();
    bank.postgres.sql("INSERT INTO picket.marks VALUES ('bank/books2/0', 5, '')");
    let psql = |sql: &str, options: &str| {
        output(Postgres::psql(&bank.postgres.url("app"), sql).env("PGOPTIONS", options))
    };
    for write in [
        "INSERT INTO accounts VALUES (3)",
        "UPDATE accounts SET balance = 1",
        "DELETE FROM accounts WHERE id = 3",
        "MERGE INTO accounts USING (SELECT) AS one ON true WHEN MATCHED THEN DELETE",
        "\\copy accounts (id) FROM PROGRAM 'echo 4'",
        "TRUNCATE accounts",
    ] {
        for (options, sqlstate) in [
            (String::new(), "PK001"),
            (format!("-c picket.shard={SHARD}"), "PK001"),
            ("-c picket.shard=bank/books2/0 -c picket.fence=5".to_owned(), "PK001"),
            (format!("-c picket.shard={SHARD} -c picket.fence=4"), "PK002"),
        ] {
            let error = psql(write, &options).unwrap_err();
            assert!(error.contains(sqlstate), "{write} with {options:?}: {error}");
        }
        psql(write, &format!("-c picket.shard={SHARD} -c picket.fence=5")).unwrap();
    }
    assert_eq!(psql("SELECT count(*) FROM accounts", "").unwrap(), "0");
}

#[tokio::test]
async fn partitions_parents_and_cascades_are_no_way_round() {
    let bank = Bank::bare();
    bank.postgres.sql(
        r#"CREATE TABLE "It's; odd" (n int) PARTITION BY LIST (n);
           CREATE TABLE early PARTITION OF "It's; odd" FOR VALUES IN (1);
           CREATE TABLE parent (n int);
           CREATE TABLE child () INHERITS (parent);
           CREATE TABLE entries (account int REFERENCES accounts ON DELETE CASCADE);
           INSERT INTO child VALUES (1);
           INSERT INTO entries VALUES (1);"#,
    );
    for _ in 0..2 {
        bank.install(&[r#""It's; odd""#, "public.child", "entries"]);
    }
    bank.postgres.sql(r#"CREATE TABLE late PARTITION OF "It's; odd" FOR VALUES IN (2)"#);
    bank.raise(1).await.unwrap();
    let app = bank.app().await;
    for write in [
        r#"INSERT INTO "It's; odd" VALUES (1)"#,
        "INSERT INTO early VALUES (1)",
        "INSERT INTO late VALUES (2)",
        "TRUNCATE early",
        "UPDATE parent SET n = 2",
        "TRUNCATE parent",
        "DELETE FROM accounts",
        "TRUNCATE accounts CASCADE",
    ] {
        assert_eq!(app.run(write).await, fails("PK001"), "{write}");
        assert_eq!(app.run(&format!("{} {write}", guard(1))).await, Ok(()), "{write}");
    }
}
