//! The demo's child processes. Neither the ledger nor the worker knows of leases or fences.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

use crate::http::{
    Client, Code, HalfClose, Handler, Port, Refusal, Request, Response, Server, Workers, client,
    json,
};

const MAX_BODY: usize = 64 * 1024;

#[derive(clap::Subcommand)]
pub enum Part {
    /// Keeps one balance.
    #[command(hide = true)]
    Ledger { listen: SocketAddr },

    /// Deposits each amount that it reads from its input, and prints what came of it.
    #[command(hide = true)]
    Worker { ledger: SocketAddr },

    /// Picket itself.
    #[command(hide = true)]
    Picket { arguments: Vec<String> },
}

impl Part {
    pub async fn play(self) -> anyhow::Result<ExitCode> {
        // However the demo ends, nothing is left running.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        match self {
            Self::Ledger { listen } => {
                let (port, server) =
                    (Port::bind(listen, "another run")?, Server::new(HalfClose::HungUp));
                let _open = server.listen(port, &Workers::here(), None, Arc::<Ledger>::default());
                std::future::pending().await
            }
            Self::Worker { ledger } => work(ledger).await.map(|()| ExitCode::SUCCESS),
            Self::Picket { arguments } => {
                Err(Command::new(std::env::current_exe()?).args(arguments).exec().into())
            }
        }
    }
}

/// Every balance that it has been given.
#[derive(Default)]
struct Ledger(Mutex<Vec<u64>>);

impl Handler for Ledger {
    async fn handle(&self, mut request: Request, _: &Client) -> Result<Response, Refusal> {
        if request.method() == Method::PUT {
            let balance = serde_json::from_slice(&request.body_mut().buffer(MAX_BODY).await?);
            self.0.lock().push(balance.map_err(|_| Code::BadRequest.because("Send a number."))?);
        }
        let history = self.0.lock();
        Ok(json(&json!({ "balance": history.last().unwrap_or(&0), "history": *history })))
    }
}

async fn work(ledger: SocketAddr) -> anyhow::Result<()> {
    let input = pipe::Receiver::from_owned_fd(rustix::io::dup(std::io::stdin())?)?;
    let mut lines = BufReader::new(input).lines();
    // It reads the balance once and then trusts its memory, as a sole writer may.
    let mut balance = None;
    while let Some(line) = lines.next_line().await? {
        let amount: u64 = line.parse()?;
        if balance.is_none() {
            let answer = call(ledger, "/balance", None).await?;
            balance = answer["balance"].as_u64();
            if balance.is_none() {
                println!("{amount} {answer}");
            }
        }
        if let Some(balance) = &mut balance {
            *balance += amount;
            let write = call(ledger, "/balance", Some(*balance));
            tokio::spawn(async move { write.await.map(|answer| println!("{amount} {answer}")) });
        }
    }
    Ok(())
}

/// A GET, or the PUT of a number, and the JSON that comes back.
pub async fn call(server: SocketAddr, path: &str, put: Option<u64>) -> anyhow::Result<Value> {
    let request = http::Request::builder().uri(path);
    let request = match put {
        Some(number) => request.method(Method::PUT).body(number.to_string().into()),
        None => request.body(Default::default()),
    };
    read_json(&mut client::send(&server.into(), request?).await?).await
}

pub async fn read_json(response: &mut Response) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&response.body_mut().buffer(MAX_BODY).await?)?)
}
