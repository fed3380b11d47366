//! Clients, the application that reads and then writes for them, and the ledger.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::history::{Served, Told};
use crate::support::http::{Call, Reply};
use crate::support::resource::{Answer, answer};

pub const TABLE: &str = "
    CREATE TABLE history (place bigserial, key text, shard text, fence bigint, seen bigint, value bigint);
    CREATE INDEX ON history (key, place)";
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);

/// What all clients share.
pub struct Clients {
    pub members: Vec<String>,
    pub keys: Vec<String>,
    pub last_value: AtomicU64,
    pub told: Mutex<Told>,
}

impl Clients {
    /// One client: it sends new values for any key to any member.
    pub async fn run(self: Arc<Self>) {
        loop {
            sleep(Duration::from_millis(fastrand::u64(..300))).await;
            let member = fastrand::choice(&self.members).unwrap();
            let key = fastrand::choice(&self.keys).unwrap();
            let value = self.last_value.fetch_add(1, Relaxed) + 1;
            let call = Call::post(&format!("{member}/set/{key}?{value}"), "");
            let Ok(Ok(reply)) = timeout(CLIENT_PATIENCE, call.try_send()).await else { continue };
            let mut told = self.told.lock();
            if reply.status == 200 {
                told.applied.push(value);
                told.latest.insert(key.clone(), value);
            } else if reply.status == 409 || says_not_sent(&reply) {
                told.not_applied.push(value);
            }
        }
    }
}

fn says_not_sent(reply: &Reply) -> bool {
    reply.code().is_some_and(|code| code != "outcome-unknown")
}

/// One member's application. It keeps `sql-` keys in PostgreSQL, and the others in the ledger.
pub struct App {
    pub outbound: SocketAddr,
    pub database: Option<SocketAddr>,
    pub connections: Mutex<Vec<Client>>,
}

/// It answers 200 for a write that was applied, 409 for one that was not, and otherwise 500.
type Status = u16;

impl App {
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let Some(key) = request.uri().path().strip_prefix("/set/") else { return answer(200, "") };
        let value = request.uri().query().unwrap();
        let [context, shard, fence] = ["picket-context", "picket-shard", "picket-fence"]
            .map(|name| request.headers()[name].to_str().unwrap());
        let status = if key.starts_with("sql-") {
            self.set_row(key, value, shard, fence).await
        } else {
            let url = format!("http://ledger.test/keys/{key}?{shard}&{fence}");
            self.set_entry(&url, value, context).await
        };
        answer(status, "")
    }

    async fn set_entry(&self, url: &str, value: &str, context: &str) -> Status {
        let send =
            |call: Call| call.via(self.outbound).header("picket-context", context).try_send();
        let read = send(Call::get(url)).await.ok().filter(|reply| reply.status == 200);
        let Some(read) = read else { return 409 };
        think().await;
        match send(Call::put(&format!("{url}&{}&{value}", read.text()), "")).await {
            Ok(reply) if reply.status == 200 => 200,
            Ok(reply) if says_not_sent(&reply) => 409,
            _ => 500,
        }
    }

    /// The read and the write are two transactions, so only the fence keeps others out between.
    async fn set_row(&self, key: &str, value: &str, shard: &str, fence: &str) -> Status {
        let Some(database) = self.connect().await else { return 409 };
        let guard = format!("DO $$ BEGIN PERFORM picket.guard('{shard}', {fence}); END $$");
        let read = format!(
            "{guard}; SELECT value FROM history WHERE key = '{key}' ORDER BY place DESC LIMIT 1"
        );
        let Ok(rows) = database.simple_query(&read).await else { return 409 };
        let seen = rows.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        let row = format!("DEFAULT, '{key}', '{shard}', {fence}, {}, {value}", seen.unwrap_or("0"));
        think().await;
        match database.batch_execute(&format!("{guard}; INSERT INTO history VALUES ({row})")).await
        {
            Ok(()) => {
                self.connections.lock().push(database);
                200
            }
            Err(error) if error.code().is_some_and(|it| it.code().starts_with("PK")) => 409,
            Err(_) => 500,
        }
    }

    async fn connect(&self) -> Option<Client> {
        if let Some(idle) = self.connections.lock().pop() {
            return Some(idle);
        }
        let url = format!("postgres://postgres@{}/postgres", self.database?);
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.ok()?;
        tokio::spawn(connection);
        Some(client)
    }
}

async fn think() {
    sleep(Duration::from_millis(fastrand::u64(..20))).await;
}

/// It takes `/keys/KEY?SHARD&FENCE`, with `&SEEN&VALUE` for a write, and checks nothing.
#[derive(Default)]
pub struct Ledger {
    values: Mutex<HashMap<String, u64>>,
    pub history: Mutex<Vec<Served>>,
}

impl Ledger {
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let key = request.uri().path().to_owned();
        let fields: Vec<_> = request.uri().query().unwrap().split('&').collect();
        let number = |place: usize| fields.get(place).map(|it| it.parse().unwrap());
        let write = number(2).zip(number(3));
        if write.is_some() {
            think().await;
        }
        let mut values = self.values.lock();
        let value = values.entry(key.clone()).or_default();
        *value = write.map_or(*value, |(_, written)| written);
        let (shard, fence) = (fields[0].to_owned(), number(1).unwrap());
        self.history.lock().push(Served { key, shard, fence, write });
        answer(200, value.to_string())
    }
}

/// Reads the output of `SELECT * FROM history ORDER BY place`.
pub fn parse_rows(rows: &str) -> Vec<Served> {
    let parse = |row: &str| {
        let fields: Vec<_> = row.split('|').collect();
        let number = |place: usize| fields[place].parse().unwrap();
        let write = Some((number(4), number(5)));
        Served { key: fields[1].into(), shard: fields[2].into(), fence: number(3), write }
    };
    rows.lines().map(parse).collect()
}
