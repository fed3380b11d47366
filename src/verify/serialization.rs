//! Serialization, and ordering, whose mechanism it is: one owner for a key, who runs one at a time.

use super::claims::{Claim, TRUE};
use super::{Basis, Caveat, Goal, HeldBy, ProofRoute, Prover, Requirement, list};
use crate::config::model::{
    Action, Assignment, Batching, Channel, ChannelKind, Duplicates, Operation, Ordering, OwnedBy,
    Owner, RoutingKey,
};
use crate::config::{Concurrency, Reference};

impl<'a> Prover<'a> {
    pub(super) fn serialization(&mut self, operation: &'a Operation, key: &Reference) -> Goal<'a> {
        let goal = self.routed(operation, Requirement::Serialization, |prover| {
            let batching = match operation.input.batching {
                Batching::None => prover.one_message(operation),
                Batching::Preserved | Batching::Unspecified => prover.claims.obstacle(
                    &operation.place.at("input").at("batching"),
                    "the messages of one batch may overlap",
                    "take one message at a time, with `batching: none`",
                ),
            };
            vec![prover.mechanism(operation, key), batching]
        });
        let harmful = operation.steps().iter().filter(|step| {
            matches!(step.action, Action::External { duplicates: Duplicates::Harmful, .. })
        });
        if operation.lease().is_some() && goal.route != ProofRoute::Vacuous {
            self.caveats.extend(harmful.map(|step| Caveat {
                operation,
                code: "unfenced-effect",
                message: format!("an old owner can still perform `{}`", step.name),
                help: "send it through a fenced resource, or through an outbox in one".into(),
                place: step.place.clone(),
                when: goal.claim,
                unless: None,
            }));
        }
        goal
    }

    pub(super) fn ordering(&mut self, operation: &'a Operation, key: &Reference) -> Goal<'a> {
        self.routed(operation, Requirement::Ordering, |prover| {
            let input = operation.place.at("input");
            let Some(channel) = prover.channel(operation) else {
                let help = "require `serialization` in its place, or take the input from an ordered channel";
                return vec![prover.claims.obstacle(&input, "requests come in no order that could be kept", help)];
            };
            let batching = match operation.input.batching {
                Batching::None => prover.one_message(operation),
                Batching::Preserved => prover.claims.trusted("the handler keeps the order within a batch"),
                Batching::Unspecified => prover.claims.obstacle(
                    &input.at("batching"),
                    "a batch may be handled in any order",
                    "if the handler keeps the order, declare `batching: preserved`",
                ),
            };
            let sender = operation.input.route.as_ref().map_or(TRUE, |_| {
                prover.claims.trusted("the sender has at most one unanswered message for each key")
            });
            vec![prover.source(channel), prover.mechanism(operation, key), batching, sender]
        })
    }

    fn routed(
        &mut self,
        operation: &'a Operation,
        requirement: Requirement,
        rule: impl FnOnce(&mut Self) -> Vec<Claim>,
    ) -> Goal<'a> {
        let route = match self.channel(operation).map(|channel| channel.kind) {
            _ if operation.input.schemas.is_empty() => {
                let (route, basis) = (ProofRoute::Vacuous, Basis::L0Only);
                return Goal { operation, requirement, route, basis, claim: self.vacuous() };
            }
            None => ProofRoute::RequestRouted,
            Some(ChannelKind::Topic) => ProofRoute::SubscriptionRouted,
            Some(ChannelKind::Outbox) => ProofRoute::OutboxRouted,
        };
        let parts = rule(self);
        Goal {
            operation,
            requirement,
            route,
            basis: Basis::RuntimeDependent,
            claim: self.claims.all(parts),
        }
    }

    fn channel(&self, operation: &Operation) -> Option<&'a Channel> {
        operation.input.channel.map(|index| &self.model.channels[index])
    }

    fn one_message(&mut self, operation: &Operation) -> Claim {
        operation
            .input
            .channel
            .map_or(TRUE, |_| self.claims.trusted("an invocation handles one message"))
    }

    fn source(&mut self, channel: &Channel) -> Claim {
        let name = &channel.name;
        if channel.ordering != Ordering::None {
            return self
                .claims
                .trusted(format!("`{name}` delivers the messages of one key in order"));
        }
        let word = if channel.kind == ChannelKind::Topic { "within_group" } else { "partition" };
        self.claims.obstacle(
            &channel.place.at("ordering"),
            format!("`{name}` is unordered, and a queue cannot create an order"),
            format!("if the channel does keep an order, declare `ordering: {word}`"),
        )
    }

    fn mechanism(&mut self, operation: &Operation, key: &Reference) -> Claim {
        let Some(owner) = &operation.owner else {
            let by = if operation.input.route.is_some() {
                "lease: NAME"
            } else {
                "assignment: exclusive"
            };
            let key = operation.input.channel.map_or(key.to_string(), |_| "grouping_key".into());
            let text = format!("`{}` has no `owner`, so any member may run it", operation.name);
            return self.claims.obstacle(
                &operation.place,
                text,
                format!("add `owner: {{ {by}, key: {key} }}`"),
            );
        };
        let routing = match operation.input.channel {
            None => self.request_routing(operation, owner, key),
            Some(_) => self.channel_routing(operation, owner, key),
        };
        let single_owner = match owner.by {
            OwnedBy::Lease(lease) => self.safe_transfer(operation, lease),
            OwnedBy::Assignment(Assignment::Exclusive) => {
                self.claims.trusted("each key has one active owner, during transfers too")
            }
            OwnedBy::Assignment(Assignment::Shared) => self.claims.obstacle(
                &operation.place.at("owner").at("assignment"),
                "several members may handle one key at once",
                "route it by a `lease`, or declare `assignment: exclusive` if that is so",
            ),
        };
        let parts = [routing, self.serial_member(operation, key), single_owner];
        self.claims.all(parts)
    }

    fn request_routing(&mut self, operation: &Operation, owner: &Owner, key: &Reference) -> Claim {
        let text = match (&owner.key, operation.lease()) {
            (RoutingKey::Fields(fields), _)
                if fields.iter().all(|it| operation.input.same(it, key)) =>
            {
                return self.same_member(operation, format!("requests with the same `{key}`"));
            }
            // A keyless owner on a lease with several shards is refused with the config.
            (RoutingKey::None, Some(_)) => {
                return self.same_member(operation, "all requests".into());
            }
            (RoutingKey::Fields(fields), _) => {
                format!("routing by {} can send one `{key}` to different members", list(fields))
            }
            _ => format!("with no routing key, one `{key}` can reach different members"),
        };
        self.claims.obstacle(
            &operation.place.at("owner").at("key"),
            text,
            format!("write `key: {key}`"),
        )
    }

    fn channel_routing(&mut self, operation: &Operation, owner: &Owner, key: &Reference) -> Claim {
        let mut parts = vec![match owner.key {
            RoutingKey::Grouping => {
                self.same_member(operation, format!("messages with the same `{key}`"))
            }
            _ => self.claims.obstacle(
                &operation.place.at("owner").at("key"),
                "the owner does not follow the channel's key",
                "write `key: grouping_key`",
            ),
        }];
        for schema in &operation.input.schemas {
            let (name, field) = (&schema.name, schema.field(key));
            let (text, help) = match &schema.key[..] {
                [] => (format!("`{name}` has no key"), format!("add `key: {field}` to it")),
                fields if fields.iter().all(|it| it == field) => continue,
                [other] => (
                    format!("`{name}` is keyed by `{other}`, and not by `{key}`"),
                    format!("if the two are one value, add `aliases: {{ {key}: {other} }}` to it"),
                ),
                fields => (
                    format!("`{name}` is keyed by {}, which splits one `{key}`", list(fields)),
                    format!("key it by `{field}` alone"),
                ),
            };
            let help = format!("{help}, or leave it out of `input.schemas`");
            parts.push(self.claims.obstacle(&schema.place.at("key"), text, help));
        }
        self.claims.all(parts)
    }

    fn same_member(&mut self, operation: &Operation, what: String) -> Claim {
        let held_by = HeldBy::this_sidecar_if(operation, operation.lease().is_some());
        self.claims.premise(held_by, format!("{what} go to one member"))
    }

    fn serial_member(&mut self, operation: &Operation, key: &Reference) -> Claim {
        let held_by = HeldBy::this_sidecar_if(operation, operation.input.route.is_some());
        let at_once = match operation.concurrency {
            Concurrency::PerKey => {
                return self.claims.premise(
                    held_by,
                    format!("a member runs one invocation at a time for each `{key}`"),
                );
            }
            Concurrency::AtMost(1) => {
                return self.claims.premise(held_by, "a member runs one invocation at a time");
            }
            Concurrency::AtMost(count) => count.to_string(),
            Concurrency::Unbounded => "any number of".into(),
        };
        let text = format!("a member runs {at_once} invocations at once");
        self.claims.obstacle(
            &operation.place.at("concurrency"),
            text,
            "write `concurrency: per_key`",
        )
    }
}
