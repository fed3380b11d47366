//! `fence: sql`, against a real PostgreSQL in which no role has more rights than the docs ask for.

mod exec;
mod guard;
mod tables;

use picket::fence::Fence;
use picket::sql::Marks;
use tokio_postgres::{Client, NoTls};

use crate::support::picket::{Picket, Site};
use crate::support::servers::{Postgres, output};

const SHARD: &str = "bank/books/0";

struct Bank {
    postgres: Postgres,
    marks: Marks,
    site: Site,
    yaml: String,
    member: Picket,
}

impl Bank {
    /// Has the table `accounts`, and nothing of picket's yet.
    fn bare() -> Self {
        let (postgres, site) = (Postgres::start(), Site::new());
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
        let yaml = format!(
            "service: bank\nstore: {{ url: 'sqlite:picket.db', ttl: 2s }}\nleases: {{ books: {{}} }}\n\
             resources:\n  database: {{ url: '{}', lease: books, fence: sql }}\n",
            postgres.url("sidecar")
        );
        let member = site.member("a", &yaml);
        let marks = Marks::new(&picket::config::load(&member.config).unwrap()).unwrap();
        Self { postgres, marks, site, yaml, member }
    }

    fn with_triggers_on(tables: &[&str]) -> Self {
        let bank = Self::bare();
        bank.install(tables);
        bank
    }

    fn install(&self, tables: &[&str]) {
        let tables = tables.iter().flat_map(|table| ["--table", table]);
        let script = output(self.member.command(&["sql"]).args(tables)).unwrap();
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
