//! Connections to PostgreSQL, for the store and for `fence: sql`.
//!
//! Each transaction is one simple query. The server reads all of it before it starts, so a client
//! that freezes holds no lock, and nothing depends on a session that a pooler would not keep.

use std::error::Error;
use std::future::poll_fn;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio_postgres::config::{LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{
    AsyncMessage, Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow, Socket,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::config::{Login, Secret, Tls};
use crate::store::link;
use crate::tls::{self, Reloading};

/// Begins a write, whatever the database's defaults: each statement sees the latest commits, the
/// server gives up before the client does, and the commit is on disk before it is confirmed.
pub const WRITE: &str = "
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '4s';
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off';";

pub struct Server {
    config: Config,
    login: Login,
    tls: Option<(Option<String>, Reloading<ClientConfig>)>,
}

/// The URL's settings, with the `user` of `login` taking precedence.
pub fn parse(url: &Secret, login: &Login) -> anyhow::Result<Config> {
    // Picket verifies every certificate, so these modes all mean the same.
    let url = url.0.replace("sslmode=verify-full", "sslmode=require");
    let url = url.replace("sslmode=verify-ca", "sslmode=require");
    // The parser's error may quote a piece of the password.
    let mut config = Config::from_str(&url).ok().context(
        "the PostgreSQL URL is malformed or has an unknown parameter; percent-encode its \
         password, and name certificates under `tls`, not with sslrootcert, sslcert or sslkey",
    )?;
    if let Some(user) = &login.user {
        config.user(user);
    }
    Ok(config)
}

impl Server {
    pub fn new(url: &Secret, login: &Login, tls: Option<&Tls>) -> anyhow::Result<Self> {
        let mut config = parse(url, login)?;
        let demanded = config.get_ssl_mode() == SslMode::Require;
        let tls = tls.cloned().or_else(|| demanded.then(Tls::default));
        config.ssl_mode(if tls.is_some() { SslMode::Require } else { SslMode::Disable });
        // A replica's reads are stale. In a random order, no frozen host is always in the way.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.load_balance_hosts(LoadBalanceHosts::Random);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(1));
        }
        // An idle link that a firewall has forgotten would otherwise hold up the next takeover.
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
        if config.get_application_name().is_none() {
            config.application_name("picket");
        }
        let tls =
            tls.map(|tls| tls::client(&tls, &["postgresql"]).map(|made| (tls.server_name, made)));
        Ok(Self { config, login: login.clone(), tls: tls.transpose()? })
    }

    pub async fn connect(self: Arc<Self>, closed: CancellationToken) -> anyhow::Result<Connection> {
        let mut config = self.config.clone();
        if let Some(password) = link::password(&self.login).await? {
            config.password(password);
        }
        Ok(match &self.tls {
            None => Connection::new(config.connect(NoTls).await.map_err(explain)?, closed),
            Some((server_name, tls)) => {
                let tls = Named(server_name.clone(), MakeRustlsConnect::new((*tls.get()).clone()));
                Connection::new(config.connect(tls).await.map_err(explain)?, closed)
            }
        })
    }
}

/// Expects `tls.server_name` on the certificate, where there is one.
struct Named(Option<String>, MakeRustlsConnect);

impl MakeTlsConnect<Socket> for Named {
    type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;
    type TlsConnect = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;
    type Error = std::convert::Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Self::TlsConnect, Self::Error> {
        MakeTlsConnect::<Socket>::make_tls_connect(&mut self.1, self.0.as_deref().unwrap_or(host))
    }
}

pub struct Connection {
    client: Client,
    /// Woken by each `NOTIFY` that the connection listens for.
    pub notified: Arc<Notify>,
    _io: DropGuard,
}

impl Connection {
    fn new<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        (client, mut io): (Client, tokio_postgres::Connection<Socket, T>),
        closed: CancellationToken,
    ) -> Self {
        let notified = Arc::new(Notify::new());
        let bell = notified.clone();
        let io = async move {
            while let Some(Ok(message)) = poll_fn(|context| io.poll_message(context)).await {
                if let AsyncMessage::Notification(_) = message {
                    bell.notify_waiters();
                }
            }
        };
        Self { client, notified, _io: link::drive(io, closed) }
    }

    /// Runs `sql` as one transaction, and gives the rows of its last query.
    pub async fn run(&self, sql: &str) -> anyhow::Result<Vec<SimpleQueryRow>> {
        let mut rows = Vec::new();
        for message in self.client.simple_query(sql).await.map_err(explain)? {
            match message {
                SimpleQueryMessage::RowDescription(_) => rows.clear(),
                SimpleQueryMessage::Row(row) => rows.push(row),
                _ => {}
            }
        }
        Ok(rows)
    }
}

pub fn column<T>(row: &SimpleQueryRow, index: usize) -> anyhow::Result<T>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    Ok(row.try_get(index)?.context("a column is null")?.parse()?)
}

/// The server's own refusal. Its detail is left out, since that may quote a record.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: SqlState,
    message: String,
}

fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    let Some(refusal) = error.as_db_error() else { return anyhow!(error) };
    let hint = match *refusal.code() {
        SqlState::INVALID_PASSWORD => Some("check `user` and the password"),
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
            Some("check `user`, `tls` and pg_hba.conf")
        }
        _ => refusal.hint(),
    };
    let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
    Refusal { code: refusal.code().clone(), message: format!("{}{hint}", refusal.message()) }.into()
}
