//! Watching the application, so that a member whose application is down holds nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::contention::Contention;
use crate::config::App;
use crate::http::{Body, Refusal, Unguarded, Upstream};
use crate::metrics;

const WHILE_UP: Duration = Duration::from_secs(1);
const WHILE_DOWN: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// One slow or failed answer is no reason to move every shard.
const FAILURES_TOLERATED: u32 = 2;

#[derive(Default)]
pub struct Health {
    problem: Mutex<Option<String>>,
    /// Asks for a probe now.
    pub doubt: Notify,
}

impl Health {
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    pub async fn watch(
        self: Arc<Self>,
        app: App,
        upstream: Arc<Upstream>,
        contention: Arc<Contention>,
    ) {
        set(&contention, false);
        let (mut was_up, mut failures) = (None, FAILURES_TOLERATED);
        loop {
            let probed = timeout(PROBE_TIMEOUT, probe(&app, &upstream))
                .await
                .context("it did not answer within 2 s");
            let problem = probed.flatten().err().map(|error| {
                error.downcast_ref().map_or_else(|| format!("{error:#}"), Refusal::cause)
            });
            failures = if problem.is_some() { failures.saturating_add(1) } else { 0 };
            let is_up = failures <= FAILURES_TOLERATED;
            if was_up.replace(is_up) != Some(is_up) {
                match &problem {
                    None => tracing::info!("the application is up"),
                    Some(problem) => tracing::warn!(
                        "this member holds nothing while the application is down: {problem}"
                    ),
                }
                *self.problem.lock() = problem;
                set(&contention, is_up);
            }
            if failures == 0 {
                let _ = timeout(WHILE_UP, self.doubt.notified()).await;
            } else {
                tokio::time::sleep(WHILE_DOWN).await;
            }
        }
    }
}

pub fn set(contention: &Contention, is_up: bool) {
    metrics::APP_HEALTHY.set(is_up.into());
    contention.update_all(|facts| facts.app_is_up = is_up);
}

/// Without `app.health`, an application is up if its port is open.
async fn probe(app: &App, upstream: &Upstream) -> anyhow::Result<()> {
    let Some(path) = &app.health else {
        return Ok(Upstream::raw(app.url.clone()).await.map(drop)?);
    };
    let request = http::Request::get(path).body(Body::default())?;
    let (head, mut body) = upstream.forward(request, Unguarded).await?.into_parts();
    while let Some(Ok(_)) = body.frame().await {}
    ensure!(
        head.status.is_success() || head.status.is_redirection(),
        "GET {path} answered {}",
        head.status
    );
    Ok(())
}
