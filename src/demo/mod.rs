//! `picket demo`: a takeover with real processes. Each line is told after it has been seen.

mod parts;
mod stage;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

pub use self::parts::Part;
use self::parts::{call, read_json};
use self::stage::{Network, Stage, TTL};
use crate::http::Unguarded;

const GIVE_UP: Duration = Duration::from_secs(45);
/// Between steps, for a person who is watching.
const READING_TIME: Duration = Duration::from_millis(600);
const INTERRUPTED: u8 = 130;

pub async fn run(interrupted: impl Future<Output = ()>) -> anyhow::Result<ExitCode> {
    let mut stage = Stage::new()?;
    let ended = tokio::select! {
        told = timeout(GIVE_UP, story(&mut stage)) => {
            told.context("the next step never came").flatten().map(|()| ExitCode::SUCCESS)
        }
        () = interrupted => Ok(ExitCode::from(INTERRUPTED)),
    };
    if ended.is_err() {
        eprint!("{}", stage.logs());
    }
    stage.clear().await.context("cannot clean up")?;
    ended
}

async fn story(stage: &mut Stage) -> anyhow::Result<()> {
    let mut told = Teller(0);
    writeln!(
        io::stdout(),
        "Two workers share a ledger, and only the one that holds the lease may write.\n"
    )?;
    let [ledger, gate] = stage.ledger().await?;
    told.step("The ledger starts. It takes any write, so a picket gate stands in front of it.")
        .await?;

    let (network, slow_way, _open) = Network::before(gate)?;
    let mut a = stage.worker("a", slow_way).await?;
    let old = a.fence().await?;
    told.step(&format!(
        "Worker A starts. Its picket sidecar wins the lease, and with it a number: fence {old}."
    ))
    .await?;
    expect(a.deposit(10).await?, "balance", 10)?;
    told.step(&format!(
        "A deposits 10. Its sidecar stamps the write with fence {old}. The balance is 10."
    ))
    .await?;

    let mut b = stage.worker("b", gate).await?;
    expect(b.deposit(100).await?, "code", "not-holder")?;
    told.step(
        "Worker B starts and tries too. It holds no lease, so its sidecar blocks it (not-holder).",
    )
    .await?;

    let caught = network.catch_next();
    a.order(1).await?;
    let delayed = caught.await?;
    stage.freeze(&a)?;
    told.step("A deposits 1, but its write \"balance = 11\" is held up on the network.").await?;
    told.step(&format!(
        "A and its sidecar freeze, as in a long pause. After {TTL:?} of silence the lease is free…"
    ))
    .await?;

    let new = b.fence().await?;
    expect(b.deposit(100).await?, "balance", 110)?;
    told.step(&format!(
        "B takes over with a higher fence, {new}, and deposits 100. The balance is 110."
    ))
    .await?;

    a.thaw()?;
    expect(a.deposit(2).await?, "code", "not-holder")?;
    told.step("A thaws, believes that it still leads, and writes again. Its sidecar blocks that (not-holder).").await?;

    let mut answer = network.gate.forward(delayed, Unguarded).await?;
    expect(read_json(&mut answer).await?, "code", "stale-fence")?;
    told.step(&format!("A's delayed \"balance = 11\" arrives. Fence {old} is below {new}, so the gate rejects it (stale-fence).")).await?;

    expect(call(ledger, "/balance", None).await?, "history", json!([10, 110]))?;
    let end = "The ledger is right: its balance is 110. Without the gate, A's late write would have erased B's deposit.";
    Ok(writeln!(io::stdout(), "\n{end}")?)
}

fn expect(answer: Value, field: &str, wanted: impl Into<Value>) -> anyhow::Result<()> {
    let wanted = wanted.into();
    ensure!(answer[field] == wanted, "the {field} should be {wanted}, and the answer is {answer}");
    Ok(())
}

struct Teller(u32);

impl Teller {
    async fn step(&mut self, line: &str) -> io::Result<()> {
        self.0 += 1;
        writeln!(io::stdout(), "{}. {line}", self.0)?;
        if io::stdout().is_terminal() {
            sleep(READING_TIME).await;
        }
        Ok(())
    }
}
