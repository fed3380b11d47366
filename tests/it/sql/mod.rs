//! `fence: sql`, against a real PostgreSQL in which no role has more rights than the docs ask for.

mod guard;
mod tables;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use picket::fence::Fence;
use picket::sql::Marks;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::support::servers::{Postgres, output};

const SHARD: &str = "bank/books/0";

struct Bank {
    postgres: Postgres,
    marks: Marks,
    config: PathBuf,
    _folder: TempDir,
}

impl Bank {
    /// Has the table `accounts`, and nothing of picket's yet.
    fn bare() -> Self {
        let (postgres, folder) = (Postgres::start(), TempDir::new().unwrap());
        postgres.sql(
            "CREATE ROLE admin LOGIN IN ROLE pg_signal_backend;
             CREATE ROLE sidecar LOGIN;
             CREATE ROLE app LOGIN;
             GRANT CREATE ON DATABASE postgres TO admin;
             ALTER DEFAULT PRIVILEGES GRANT TRIGGER ON TABLES TO admin;
             ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON TABLES TO app;
             CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL DEFAULT 0);
             INSERT INTO accounts VALUES (1), (2);",
        );
        let config = folder.path().join("picket.yaml");
        let yaml = format!(
            "service: bank\nstore: {{ url: 'sqlite:picket.db', ttl: 2s }}\nleases: {{ books: {{}} }}\n\
             resources:\n  database: {{ url: '{}', lease: books, fence: sql }}\n",
            postgres.url("sidecar")
        );
        fs::write(&config, yaml).unwrap();
        let marks = Marks::new(&picket::config::load(&config).unwrap()).unwrap();
        Self { postgres, marks, config, _folder: folder }
    }

    fn with_triggers_on(tables: &[&str]) -> Self {
        let bank = Self::bare();
        bank.install(tables);
        bank
    }

    fn picket(&self) -> Command {
        let mut picket = Command::new(env!("CARGO_BIN_EXE_picket"));
        picket.arg("-c").arg(&self.config);
        picket
    }

    fn install(&self, tables: &[&str]) {
        let tables = tables.iter().flat_map(|table| ["--table", table]);
        let script = output(self.picket().arg("sql").args(tables)).unwrap();
        output(&mut Postgres::psql(&self.postgres.url("admin"), &script)).unwrap();
    }

    async fn raise(&self, fence: u64) -> Result<(), String> {
        let raised = self.marks.raise(0, 0, Fence::new(fence).unwrap()).await;
        raised.map_err(|error| format!("{error:#}"))
    }

    async fn app(&self) -> App {
        App::connect(&self.postgres.url("app")).await
    }

    fn balance(&self) -> String {
        self.postgres.sql("SELECT sum(balance) FROM accounts")
    }
}

struct App(Client);

impl App {
    async fn connect(url: &str) -> Self {
        let (client, io) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(io);
        Self(client)
    }

    /// The SQLSTATE of a failure, after which the transaction is rolled back.
    async fn run(&self, sql: &str) -> Result<(), String> {
        let Err(error) = self.0.batch_execute(sql).await else { return Ok(()) };
        let _ = self.0.batch_execute("ROLLBACK").await;
        Err(error.code().map_or("closed", |code| code.code()).to_owned())
    }
}

fn guard(fence: u64) -> String {
    format!("SELECT picket.guard('{SHARD}', {fence});")
}

fn fails(sqlstate: &str) -> Result<(), String> {
    Err(sqlstate.to_owned())
}
