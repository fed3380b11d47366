use super::Bank;
use crate::support::servers::{Postgres, output};
use crate::support::wait::wait_until;

#[tokio::test]
async fn plain_psql_and_pgbench_under_picket_exec_are_fenced() {
    let bank = Bank::with_triggers_on(&["accounts"]);
    let (url, psql) = (bank.postgres.url("app"), Postgres::program("psql"));
    let deposit =
        |amount| format!("UPDATE accounts SET balance = balance + {amount} WHERE id = 1;");
    let pause = "\\! until test -e go; do sleep 0.05; done";
    let steps = ["BEGIN", &deposit(1000), "\\! touch waiting", pause, "COMMIT"];
    let mut arguments = vec!["exec", "--", &psql, "-X", &url];
    arguments.extend(steps.iter().flat_map(|step| ["-c", step]));
    let old = bank.member.spawn(&arguments);
    wait_until("the open transaction", async || bank.site.path().join("waiting").exists()).await;
    bank.member.freeze_process(&old);

    std::fs::write(bank.site.path().join("deposit.sql"), deposit(1)).unwrap();
    let pgbench = Postgres::program("pgbench");
    let arguments =
        ["exec", "--", &pgbench, "-n", "-c", "2", "-t", "10", "-f", "deposit.sql", &url];
    let new = bank.site.member("b", &bank.yaml).output(&arguments).await;
    assert!(new.status.success(), "{new:?}");

    std::fs::write(bank.site.path().join("go"), "").unwrap();
    old.thaw();
    assert!(!old.exited().await.success());
    assert!(output(&mut Postgres::psql(&url, &deposit(1))).unwrap_err().contains("unfenced"));
    assert_eq!(bank.balance(), "20");
}

#[tokio::test]
async fn no_work_starts_under_a_fence_that_the_database_has_seen() {
    let bank = Bank::with_triggers_on(&["accounts"]);
    bank.raise(1_000_000).await.unwrap();
    let arguments = ["exec", "--", "printenv", "PICKET_FENCE"];
    let refused = bank.member.spawn(&arguments);
    refused.wait_for_log("store.fence_offset").await;
    refused.terminate().await;
    assert_eq!(refused.stdout(), "");

    let member = bank.site.member("b", &bank.yaml).env("PICKET_STORE__FENCE_OFFSET", 1_000_000);
    let fence = member.output(&arguments).await.stdout;
    assert!(fence.trim().parse::<u64>().unwrap() > 1_000_000);
    assert_eq!(bank.postgres.sql("SELECT fence FROM picket.marks"), fence.trim());
}
