//! Whether a lease can change hands safely. A paused old owner keeps running, and only the fence
//! makes that harmless.

use super::claims::{Claim, TRUE};
use super::{HeldBy, Prover, quoted};
use crate::config::Enforcer;
use crate::config::model::{Action, Operation, Step};

impl Prover<'_> {
    pub(super) fn safe_transfer(&mut self, operation: &Operation, index: usize) -> Claim {
        let lease = &self.model.services[operation.service].leases[index];
        let name = &lease.name;
        let fact = format!("each grant of a shard of `{name}` has a higher fence than the last");
        let granted = self.claims.premise(HeldBy::this_sidecar_if(operation, true), fact);
        let mut parts = vec![granted, self.fenced(operation, index)];
        if operation.program.is_some() {
            parts.extend(
                operation.steps().iter().map(|step| self.commits_under(operation, index, step)),
            );
        } else if lease.resources.is_empty() {
            parts.push(self.claims.obstacle(
                &lease.place,
                format!("`{name}` fences no resource, so a paused old owner can still write"),
                format!(
                    "declare what the operation writes to under `resources`, with `lease: {name}`"
                ),
            ));
        } else {
            parts.push(
                self.claims.trusted(format!("the handler writes only to resources of `{name}`")),
            );
        }
        self.claims.all(parts)
    }

    /// That every resource of the lease turns an old owner away.
    fn fenced(&mut self, operation: &Operation, lease: usize) -> Claim {
        if let Some(claim) = self.fenced.get(&(operation.service, lease)) {
            return *claim;
        }
        let service = &self.model.services[operation.service];
        let resources =
            || service.leases[lease].resources.iter().map(|index| &service.resources[*index]);
        let enforced = HeldBy::this_sidecar_if(operation, true);
        let mut parts = Vec::new();
        for (enforcer, held_by, fact) in [
            (Enforcer::Gate, enforced, "the gate refuses old fences at"),
            (Enforcer::Sql, enforced, "PostgreSQL refuses old fences in"),
            (Enforcer::Sql, HeldBy::Trusted, "`picket.guard` or its trigger covers each write to"),
            (Enforcer::Resource, HeldBy::Trusted, "the resource itself refuses old fences at"),
        ] {
            let names = quoted(resources().filter(|it| it.fence == enforcer).map(|it| &it.name));
            if !names.is_empty() {
                parts.push(self.claims.premise(held_by, format!("{fact} {names}")));
            }
        }
        for resource in resources() {
            let name = &resource.name;
            let text = match resource.fence {
                Enforcer::Gate | Enforcer::Sql | Enforcer::Resource => continue,
                Enforcer::None => format!("nothing stops an old owner's delayed write to `{name}`"),
                Enforcer::Template { .. } => {
                    format!(
                        "a read does not raise the mark of `{name}`, so an old write can follow it"
                    )
                }
            };
            let help = "put `picket gate` in front of it, and write `fence: gate`";
            parts.push(self.claims.obstacle(&resource.place.at("fence"), text, help));
        }
        let claim = self.claims.all(parts);
        self.fenced.insert((operation.service, lease), claim);
        claim
    }

    fn commits_under(&mut self, operation: &Operation, lease: usize, step: &Step) -> Claim {
        let Action::Transaction(transaction) = &step.action else { return TRUE };
        let service = &self.model.services[operation.service];
        let (name, lease_name) = (&step.name, &service.leases[lease].name);
        let text = match transaction.resource.map(|index| &service.resources[index]) {
            Some(resource) if resource.lease == lease => return TRUE,
            Some(resource) => format!(
                "`{name}` commits to `{}`, which `{lease_name}` does not fence",
                resource.name
            ),
            None => format!("`{name}` names no resource, so an old owner can still commit it"),
        };
        let help = match service.leases[lease].resources.first() {
            Some(index) => format!(
                "commit to a resource of the lease, as in `resource: {}`",
                service.resources[*index].name
            ),
            None => {
                format!("declare a resource with `lease: {lease_name}`, and name it in `resource`")
            }
        };
        self.claims.obstacle(&step.place.at("resource"), text, help)
    }
}
