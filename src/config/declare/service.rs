//! A service's leases, and who enforces their fences.

use http::{HeaderName, HeaderValue};

use super::safe_name;
use crate::config::file::{self, WordOr};
use crate::config::layers::Document;
use crate::config::model::{Lease, Resource, Service};
use crate::config::{Checked, ConfigError, Enforcer, Place};

const MAX_SHARDS: u64 = 65_536;

/// The result is whole only if no error was noted.
pub fn declare(Document { file, place }: &Document, errors: &mut ConfigError) -> Service {
    let name = errors.keep(|| {
        safe_name(place.need(&file.service, "service", "accounts")?, &place.at("service"))
    });
    let mut leases: Vec<_> = (file.leases.iter())
        .filter_map(|(name, it)| errors.keep(|| lease(name, it, place.at("leases").member(name))))
        .collect();
    let resources: Vec<_> = (file.resources.iter())
        .filter_map(|(name, it)| {
            errors.keep(|| resource(name, it, file, place.at("resources").member(name)))
        })
        .collect();
    for (index, resource) in resources.iter().enumerate() {
        if let Some(lease) = leases.get_mut(resource.lease) {
            lease.resources.push(index);
        }
    }
    Service { name: name.unwrap_or_default(), leases, resources }
}

fn lease(name: &str, lease: &file::Lease, place: Place) -> Checked<Lease> {
    let shards = lease.shards.unwrap_or(1);
    place.at("shards").ensure(
        (1..=MAX_SHARDS).contains(&shards),
        &format!("a lease has from 1 to {MAX_SHARDS} shards"),
        "choose a few times the most members that you will run",
    )?;
    Ok(Lease {
        name: safe_name(name, &place)?,
        shards: shards as u32,
        resources: Vec::new(),
        place,
    })
}

fn resource(name: &str, it: &file::Resource, file: &file::File, place: Place) -> Checked<Resource> {
    let any_lease = file.leases.keys().next().map_or("NAME", |name| name);
    let lease = place.need(&it.lease, "lease", any_lease)?;
    let lease = file.leases.find("lease", lease, &place.at("lease"))?;
    let fence = match place.need(&it.fence, "fence", "gate")? {
        WordOr::Word(file::Enforcer::Gate) => Enforcer::Gate,
        WordOr::Word(file::Enforcer::Sql) => Enforcer::Sql,
        WordOr::Word(file::Enforcer::Resource) => Enforcer::Resource,
        WordOr::Word(file::Enforcer::None) => Enforcer::None,
        WordOr::Full(declared) => template(declared, &place.at("fence"))?,
    };
    Ok(Resource { name: safe_name(name, &place)?, lease, fence, place })
}

fn template(template: &file::Template, place: &Place) -> Checked<Enforcer> {
    for (part, values) in [("query", &template.query), ("headers", &template.headers)] {
        for (name, value) in values.iter() {
            let filled = value.replace("{fence}", "").replace("{shard}", "");
            place.at(part).member(name).ensure(
                !filled.contains(['{', '}']),
                "a template fills in only `{fence}` and `{shard}`",
                "remove the other braces",
            )?;
        }
    }
    place.ensure(
        template.query.values().chain(template.headers.values()).any(|v| v.contains("{fence}")),
        "this template never sends the fence",
        "put \"{fence}\" in a value, as in `{ headers: { X-Epoch: \"{fence}\" } }`",
    )?;
    let header = |(name, value): (&String, &String)| {
        const TAKEN: &str = "host connection content-length transfer-encoding te trailer upgrade";
        let free = |name: &HeaderName| {
            !name.as_str().starts_with("picket-") && !TAKEN.split(' ').any(|taken| name == taken)
        };
        match (name.parse().ok().filter(free), HeaderValue::from_str(value)) {
            (Some(name), Ok(_)) => Ok((name, value.clone())),
            _ => Err(place.at("headers").member(name).error(
                "a template cannot set this header",
                "use a name that neither HTTP nor picket needs, and a value on one line",
            )),
        }
    };
    Ok(Enforcer::Template {
        query: template.query.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
        headers: template.headers.iter().map(header).collect::<Checked<_>>()?,
    })
}
