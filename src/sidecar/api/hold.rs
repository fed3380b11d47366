//! Giving a tenure to `picket exec`, for as long as its connection stays open.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::{Api, Lines};
use crate::http::{Code, Refusal, Response};
use crate::ownership::{Placement, Tenure};
use crate::sidecar::Member;
use crate::sidecar::work::{Process, Rejoiner};

struct Attached {
    member: Arc<Member>,
    process: Arc<Process>,
    _only_exec: OwnedMutexGuard<()>,
}

impl Api {
    pub(super) async fn hold(&self, name: &str, query: Option<&str>) -> Result<Response, Refusal> {
        let mut query = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        let config = &self.member.config;
        if query.clone().any(|(name, service)| name == "service" && service != config.service) {
            return Err(Code::NotFound
                .because(format!("This sidecar belongs to the service `{}`.", config.service)));
        }
        let wait = !query.any(|(name, value)| name == "wait" && value == "false");
        let process = self.member.process(self.lease(name)?);
        let process = process
            .ok_or(Code::BadRequest.because("`picket exec` needs a lease with `pin: process`."))?;
        let taken = || Code::NotHolder.because(format!("Another holds the lease `{name}`."));
        let only_exec = match wait {
            true => process.exec.clone().lock_owned().await,
            false => process.exec.clone().try_lock_owned().map_err(|_| taken())?,
        };
        let attached = Attached::new(self.member.clone(), process.clone(), only_exec);
        let tenure = match wait {
            true => attached.claim(true).await,
            false => timeout(config.store.ttl * 2, attached.claim(false)).await.ok().flatten(),
        };
        let (lines, response) = Lines::open();
        tokio::spawn(attached.report(tenure.ok_or_else(taken)?, self.outbound.to_string(), lines));
        Ok(response)
    }
}

impl Attached {
    fn new(member: Arc<Member>, process: Arc<Process>, only_exec: OwnedMutexGuard<()>) -> Self {
        member.contention.update(process.lease, |facts| facts.exec_attached = true);
        Self { member, process, _only_exec: only_exec }
    }

    /// `None` if another member holds the lease and the caller will not wait.
    async fn claim(&self, wait: bool) -> Option<Arc<Tenure>> {
        let mut placements = self.process.table().shards[0].subscribe();
        self.process.rejoin(Rejoiner::Exec).await.ok()?;
        loop {
            if !wait && matches!(*placements.borrow_and_update(), Placement::Remote { .. }) {
                return None;
            }
            if let Ok(tenure) = self.process.claim() {
                return Some(tenure);
            }
            // A claim that failed for want of disk is tried again even though nothing moves.
            let _ = timeout(self.member.config.store.renew, placements.changed()).await;
        }
    }

    async fn report(self, tenure: Arc<Tenure>, proxy: String, lines: Lines) {
        let deadline = || tenure.deadline.get().nanos.to_string();
        let mut renewals = self.member.ownership.session.subscribe();
        let shard = tenure.shard_header.to_str().unwrap_or_default();
        // The process is the tenure's work: a handoff waits until `exec` has ended it.
        let _work = tenure.admit(crate::clock::Moment::now());
        lines.send(&json!({ "fence": tenure.fence, "shard": shard, "proxy": proxy, "deadline_ns": deadline() })).await;
        let follow = async {
            loop {
                tokio::select! {
                    reason = tenure.closed() => return reason,
                    _ = renewals.changed() => lines.send(&json!({ "deadline_ns": deadline() })).await,
                }
            }
        };
        if let Some(reason) = lines.while_open(follow).await {
            lines.send(&json!({ "revoked": reason.as_str() })).await;
            lines.until_closed().await;
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.process.exec_left();
        self.member.contention.update(self.process.lease, |facts| facts.exec_attached = false);
    }
}
