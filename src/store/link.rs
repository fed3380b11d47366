//! A connection to a server that is made on demand, and made afresh once it has failed a call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::CALL_TIMEOUT;
use crate::config::Login;

/// Shorter than a call's limit, so that the caller hears which step took too long.
const CONNECT_TIMEOUT: Duration = CALL_TIMEOUT.saturating_sub(Duration::from_millis(500));
/// A call that is dropped after waiting this long was given up on, and not merely unwanted.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(100);

/// Marks a refusal that certainly changed nothing, and that a new login may cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoginRefused(pub String);

type Connecting<C> = BoxFuture<'static, anyhow::Result<C>>;

struct Attempt<C> {
    connection: Shared<BoxFuture<'static, Result<Arc<C>, String>>>,
    retired: CancellationToken,
}

pub struct Link<C> {
    connect: Box<dyn Fn(CancellationToken) -> Connecting<C> + Send + Sync>,
    current: Mutex<Option<Attempt<C>>>,
}

impl<C: Send + Sync + 'static> Link<C> {
    /// `connect` gets a token to cancel when its connection closes.
    pub fn new<F>(connect: impl Fn(CancellationToken) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<C>> + Send + 'static,
    {
        Self { connect: Box::new(move |closed| connect(closed).boxed()), current: Mutex::default() }
    }

    /// The connection, and a token that is cancelled once later calls use another.
    pub async fn connection(&self) -> anyhow::Result<(Arc<C>, CancellationToken)> {
        let (connection, retired) = {
            let mut current = self.current.lock();
            current.take_if(|attempt| attempt.retired.is_cancelled());
            let attempt = current.get_or_insert_with(|| self.attempt());
            (attempt.connection.clone(), attempt.retired.clone())
        };
        Ok((connection.await.map_err(|text| anyhow!(text))?, retired))
    }

    /// Runs in a task of its own, so that callers in a hurry still get a slow login finished.
    fn attempt(&self) -> Attempt<C> {
        let retired = CancellationToken::new();
        let connecting = timeout(CONNECT_TIMEOUT, (self.connect)(retired.clone()));
        let retire = retired.clone().drop_guard();
        let connection = async move {
            let connection = connecting
                .await
                .unwrap_or_else(|_| Err(anyhow!("no connection within {CONNECT_TIMEOUT:?}")))
                .map_err(|error| format!("{error:#}"))?;
            retire.disarm();
            Ok(Arc::new(connection))
        };
        let connection = connection.boxed().shared();
        tokio::spawn(connection.clone());
        Attempt { connection, retired }
    }

    /// Retires the connection if `call` fails or hangs. Only [`LoginRefused`] is tried again.
    pub async fn call<T, F>(&self, call: impl Fn(Arc<C>) -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let once = || async {
            let (connection, retired) = self.connection().await?;
            let mut pending = Pending { since: Some(Instant::now()), retired };
            let result = call(connection).await;
            pending.since = None;
            result.inspect_err(|_| pending.retired.cancel())
        };
        match once().await {
            Err(error) if error.is::<LoginRefused>() => once().await,
            result => result,
        }
    }

    /// Runs `watch` until its connection is retired: a watch cannot tell silence from calm.
    pub async fn follow<F>(&self, watch: impl FnOnce(Arc<C>) -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let (connection, retired) = self.connection().await?;
        retired.run_until_cancelled(watch(connection)).await.context("the connection failed")?
    }
}

struct Pending {
    since: Option<Instant>,
    retired: CancellationToken,
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= SUSPICIOUS_WAIT) {
            self.retired.cancel();
        }
    }
}

/// Drives a connection's I/O, and cancels `closed` when that ends. Dropping the result closes the
/// connection at once, where the client libraries would wait for a frozen server's answers.
pub fn drive(
    io: impl Future<Output: Send> + Send + 'static,
    closed: CancellationToken,
) -> tokio_util::sync::DropGuard {
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        io.await;
        closed.cancel();
    }));
    stop.drop_guard()
}

/// The password as it is now.
pub async fn password(login: &Login) -> anyhow::Result<Option<String>> {
    let Some(file) = &login.password_file else {
        return Ok(login.password.clone().map(|secret| secret.0));
    };
    let text = tokio::fs::read_to_string(file)
        .await
        .with_context(|| format!("cannot read the password_file {}", file.display()))?;
    Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned()))
}
