//! What the sidecar tells of itself on the admin port. It holds no key, context or secret.

use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};

use super::Member;
use crate::admin;
use crate::clock::Moment;
use crate::metrics;
use crate::ownership::{Event, Ownership, Placement};

impl admin::Source for Member {
    fn status(&self) -> Value {
        let ownership = &self.ownership;
        let leases: Map<_, _> = (0..ownership.leases.len())
            .map(|lease| (self.config.leases[lease].name.clone(), self.lease_status(lease)))
            .collect();
        let members: Vec<_> = ownership
            .members
            .borrow()
            .iter()
            .map(|it| json!({ "member": it.member, "session": it.session, "address": it.address }))
            .collect();
        let session = ownership.session.borrow().as_ref().map(|session| session.id.clone());
        json!({
            "service": self.config.service,
            "member": self.config.member,
            "session": session.map(|id| json!({ "id": id, "time_left_ms": self.time_left().as_millis() as u64 })),
            "store_problem": *ownership.store_problem.lock(),
            "app_problem": self.health.problem(),
            "members": members,
            "leases": leases,
            "events": ownership.recent_events().iter().map(|it| event(ownership, it)).collect::<Vec<_>>(),
            "proofs": self.proofs,
        })
    }

    fn update_metrics(&self) {
        metrics::SESSION_TIME_LEFT.set(self.time_left().as_secs_f64());
        for process in self.processes() {
            metrics::AWAITING_REJOIN
                .with_label_values(&[&process.table().config.name])
                .set(process.awaits_rejoin().into());
        }
    }

    fn app_problem(&self) -> Option<String> {
        if self.processes().any(|process| process.awaits_rejoin()) {
            return Some("The application used a tenure that has ended. Restart it, and run `picket rejoin` as it starts.".into());
        }
        let stands_by = self.processes().any(|it| {
            self.contention.facts(it.lease).exec_attached && it.table().tenure(0).is_none()
        });
        let has_probe = self.config.app.as_ref().is_some_and(|app| app.health.is_some());
        self.health.problem().filter(|_| has_probe && !stands_by)
    }
}

impl Member {
    fn time_left(&self) -> Duration {
        self.ownership
            .session
            .borrow()
            .as_ref()
            .map_or(Duration::ZERO, |session| session.deadline.get() - Moment::now())
    }

    fn lease_status(&self, index: usize) -> Value {
        let lease = &self.ownership.leases[index];
        let own_session =
            self.ownership.session.borrow().as_ref().map(|session| session.id.clone());
        let (mut held, mut owners) = (Vec::new(), Vec::new());
        for shard in &lease.shards {
            owners.push(match &*shard.borrow() {
                Placement::Local(tenure) if tenure.check(Moment::now()).is_ok() => {
                    held.push(json!({ "shard": tenure.shard, "fence": tenure.fence }));
                    own_session.clone()
                }
                Placement::Remote { peer, .. } => Some(peer.session.clone()),
                Placement::Local(_) | Placement::Vacant => None,
            });
        }
        let process = self.process(index);
        json!({
            "shards": lease.config.shards,
            "pin": if process.is_some() { "process" } else { "context" },
            "awaiting_rejoin": process.is_some_and(|process| process.awaits_rejoin()),
            "held": held,
            "owners": owners,
        })
    }
}

/// A gain for each shard that is held now.
pub fn holdings(ownership: &Ownership) -> Vec<Event> {
    let tenures = ownership
        .leases
        .iter()
        .enumerate()
        .flat_map(|(index, lease)| lease.tenures().map(move |tenure| (index, tenure)));
    let live = tenures.filter(|(_, tenure)| tenure.check(Moment::now()).is_ok());
    live.map(|(lease, it)| Event {
        at: SystemTime::now(),
        lease,
        shard: it.shard,
        fence: it.fence,
        lost: None,
    })
    .collect()
}

pub fn event(ownership: &Ownership, event: &Event) -> Value {
    json!({
        "event": if event.lost.is_some() { "lost" } else { "gained" },
        "lease": ownership.leases[event.lease].config.name,
        "shard": event.shard,
        "fence": event.fence,
        "reason": event.lost.map(|reason| reason.as_str()),
        "at": humantime::format_rfc3339_millis(event.at).to_string(),
    })
}
