//! An operation's input, owner and requirements.

use std::sync::Arc;

use super::channels::find_schema;
use super::{Names, key, parsed, safe_name, steps, within_route};
use crate::config::model::{
    Batching, Input, Operation, OwnedBy, Owner, Requires, RoutingKey, Schema, Service,
};
use crate::config::{Checked, Concurrency, Place, Reference, file};

pub fn declare(
    name: &str,
    declared: &file::Operation,
    (index, service): (usize, &Service),
    names: &Names,
    place: Place,
) -> Checked<Operation> {
    let help = "use `-` or `_`, since a `.` marks an included service";
    place.ensure(!name.contains('.'), "an operation's name has no `.`", help)?;
    let name = safe_name(name, &place)?;
    let request = file::Input::default();
    let input = input(declared.input.as_ref().unwrap_or(&request), names, place.at("input"))?;
    let owner = (declared.owner.as_ref())
        .map(|it| owner(it, &input, service, names, &place.at("owner")))
        .transpose()?;
    let requires = (declared.requires.as_ref())
        .map(|it| requires(it, &input, &place.at("requires")))
        .transpose()?;
    let program = (declared.steps.is_some())
        .then(|| steps::program(&declared.steps, &input, names, &place.at("steps")))
        .transpose()?;
    Ok(Operation {
        name: if index == 0 { name } else { format!("{}.{name}", service.name) },
        service: index,
        concurrency: concurrency(declared, owner.as_ref(), &place.at("concurrency"))?,
        input,
        owner,
        requires: requires.unwrap_or_default(),
        program,
        place,
    })
}

/// Refuses a `path.NAME` that the input's route lacks.
pub fn fits(field: &Reference, input: &Input, place: &Place) -> Checked<()> {
    let mut fields = input.schemas.iter().map(|schema| schema.field(field));
    fields.try_for_each(|field| within_route(field, input.route.as_ref(), place))
}

fn input(input: &file::Input, names: &Names, place: Place) -> Checked<Input> {
    let route = input.route.as_ref().map(|route| route.0.clone());
    let (channel, schemas) = match &input.channel {
        Some(name) => {
            let identity = [("identity", input.identity.is_some())];
            place.forbid(&identity, "of a message is declared by its schema")?;
            let (index, channel) = names.channels.find(name, &place.at("channel"))?;
            let admitted = match &input.schemas {
                None => channel.schemas.clone(),
                Some(names) => (names.iter().enumerate())
                    .map(|(at, name)| find_schema(channel, name, &place.at("schemas").member(at)))
                    .collect::<Checked<_>>()?,
            };
            (Some(index), admitted)
        }
        None => {
            let keys = [
                ("schemas", input.schemas.is_some()),
                ("delivery", input.delivery.is_some()),
                ("batching", input.batching.is_some()),
            ];
            place.forbid(&keys, "needs an input with a `channel`")?;
            let at = place.at("identity");
            let identity = key(&input.identity, &at)?;
            identity.iter().try_for_each(|field| within_route(field, route.as_ref(), &at))?;
            let (name, key, aliases) = Default::default();
            (None, vec![Arc::new(Schema { name, key, identity, aliases, place })])
        }
    };
    Ok(Input {
        route,
        channel,
        schemas,
        at_least_once: input.delivery == Some(file::Delivery::AtLeastOnce),
        batching: input.batching.unwrap_or(Batching::None),
    })
}

fn owner(
    owner: &file::Owner,
    input: &Input,
    service: &Service,
    names: &Names,
    place: &Place,
) -> Checked<Owner> {
    let key = routing_key(owner, input, &place.at("key"))?;
    let by = match (&owner.lease, owner.assignment) {
        (Some(name), None) => {
            let index = names.file.leases.find("lease", name, &place.at("lease"))?;
            place.at("lease").ensure(
                input.route.is_some(),
                "a lease owns only work that passes through picket",
                "add `input.route`, or declare `assignment: exclusive` in place of the lease",
            )?;
            let lease = &service.leases[index];
            if lease.shards > 1 && key == RoutingKey::None {
                return Err(place
                    .error(
                        "without a key, picket cannot choose a shard",
                        "add a `key`, as in `key: path.id`, or use a lease with one shard",
                    )
                    .at(&lease.place.at("shards"), "the lease has several"));
            }
            OwnedBy::Lease(index)
        }
        (None, Some(assignment)) => OwnedBy::Assignment(assignment),
        _ => {
            let help = "use `lease` for work that picket routes, and `assignment` for other work";
            return Err(place.error("an owner has either a `lease` or an `assignment`", help));
        }
    };
    Ok(Owner { by, key })
}

fn routing_key(owner: &file::Owner, input: &Input, place: &Place) -> Checked<RoutingKey> {
    match owner.key.as_deref() {
        None => Ok(RoutingKey::None),
        Some([]) => Err(place.error("this key is empty", "name a field, as in `path.id`")),
        Some([word]) if word == "grouping_key" => {
            let help = "name the request's field, as in `key: path.id`";
            place.ensure(input.channel.is_some(), "`grouping_key` needs a `channel`", help)?;
            let mut fields = input.schemas.iter().flat_map(|schema| &schema.key);
            fields.try_for_each(|field| within_route(field, input.route.as_ref(), place))?;
            Ok(RoutingKey::Grouping)
        }
        Some(words) => {
            let field = |word: &String| {
                let field = parsed(word.parse(), place)?;
                fits(&field, input, place).map(|()| field)
            };
            words.iter().map(field).collect::<Checked<_>>().map(RoutingKey::Fields)
        }
    }
}

fn concurrency(it: &file::Operation, owner: Option<&Owner>, place: &Place) -> Checked<Concurrency> {
    let leased = owner.is_some_and(|owner| matches!(owner.by, OwnedBy::Lease(_)));
    let keyed = owner.is_some_and(|owner| owner.key != RoutingKey::None);
    match it.concurrency.as_deref().unwrap_or(if leased { "per_key" } else { "unbounded" }) {
        "per_key" if keyed => Ok(Concurrency::PerKey),
        "per_key" => Ok(Concurrency::AtMost(1)),
        "unbounded" => Ok(Concurrency::Unbounded),
        other => other.parse().ok().filter(|n| *n > 0).map(Concurrency::AtMost).ok_or_else(|| {
            let help = "write a number from 1 up, `per_key` or `unbounded`";
            place.error(format!("`{other}` is not a concurrency"), help)
        }),
    }
}

fn requires(requires: &file::Requires, input: &Input, place: &Place) -> Checked<Requires> {
    let fields = |declared, place: &Place| -> Checked<Vec<Reference>> {
        let fields = key(declared, place)?;
        fields.iter().try_for_each(|field| fits(field, input, place))?;
        Ok(fields)
    };
    let one = |declared, name| {
        let mut fields = fields(declared, &place.at(name))?;
        let message = format!("{name} takes one reference");
        place.at(name).ensure(fields.len() <= 1, &message, "name the one field that is the key")?;
        Checked::Ok(fields.pop())
    };
    let attempt_key = |declared, place: &Place| {
        place.need(declared, "key", "[header.idempotency-key]")?;
        fields(declared, &place.at("key"))
    };
    let idempotency = requires.idempotency.as_ref();
    let recoverability = requires.recoverability.as_ref().map(|it| {
        let place = place.at("recoverability");
        Checked::Ok((attempt_key(&it.key, &place)?, *place.need(&it.level, "level", "resumable")?))
    });
    Ok(Requires {
        serialization: one(&requires.serialization, "serialization")?,
        ordering: one(&requires.ordering, "ordering")?,
        idempotency: idempotency
            .map(|it| attempt_key(&it.key, &place.at("idempotency")))
            .transpose()?,
        result_replay: idempotency.is_some_and(|it| it.result.is_some()),
        recoverability: recoverability.transpose()?,
    })
}
