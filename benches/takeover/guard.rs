//! What `picket.guard` and the trigger cost a pgbench transaction.

use std::fs;
use std::path::Path;

use crate::servers::{Postgres, command, output};

const UPDATE: &str = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;";
const ROUNDS: usize = 3;

pub fn report(folder: &Path) {
    let postgres = Postgres::start();
    let (url, pgbench) = (postgres.url("postgres"), Postgres::program("pgbench"));
    output(&mut command(&format!("{pgbench} -i -q {url}"))).unwrap();
    let config = folder.join("guard.yaml");
    let resource = format!("db: {{ url: '{url}', lease: all, fence: sql }}");
    fs::write(
        &config,
        format!("service: bench\nleases: {{ all: {{}} }}\nresources: {{ {resource} }}"),
    )
    .unwrap();
    let mut script = command(&format!("{} sql --table pgbench_accounts -c", crate::PICKET));
    postgres.sql(&output(script.arg(config)).unwrap());
    postgres.sql("SELECT picket.raise_mark('bench/all/0', 1, 'bench', 0)");

    let rate = |guard: &str, trigger: &str| -> f64 {
        postgres.sql(&format!("ALTER TABLE pgbench_accounts {trigger} TRIGGER USER"));
        let file = folder.join("transaction.sql");
        fs::write(
            &file,
            format!("\\set aid random(1, 100000)\nBEGIN;\n{guard}\n{UPDATE}\nCOMMIT;"),
        )
        .unwrap();
        let mut run =
            command(&format!("{pgbench} -n -c 4 -T 3 -M prepared -f {} {url}", file.display()));
        // Waiting for the disk would hide the cost.
        run.env(
            "PGOPTIONS",
            "-c synchronous_commit=off -c picket.shard=bench/all/0 -c picket.fence=1",
        );
        let report = output(&mut run).unwrap();
        report.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    };
    let cases = [
        ("Unfenced", "", "DISABLE"),
        (
            "`picket.guard` first, a fourth round trip",
            "SELECT picket.guard('bench/all/0', 1);",
            "DISABLE",
        ),
        ("The trigger, with `PGOPTIONS`", "", "ENABLE"),
    ];
    let rounds = [(); ROUNDS].map(|()| cases.map(|(_, guard, trigger)| rate(guard, trigger)));
    let median = |case: usize| crate::median(rounds.iter().map(|round| round[case]).collect());
    println!(
        "\n| One `UPDATE`, 4 clients, no wait for the disk | Transactions a second | Change |"
    );
    println!("| --- | --- | --- |");
    for (case, (name, ..)) in cases.iter().enumerate() {
        println!(
            "| {name} | {:.0} | {:+.0}% |",
            median(case),
            (median(case) / median(0) - 1.0) * 100.0
        );
    }
}
