//! Protected resources.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use super::{duration, links};
use crate::config::declare::{key, within_route};
use crate::config::file::{self, List, Parsed, WordOr};
use crate::config::model::{self, Service};
use crate::config::{
    Checked, ConfigError, EffectLimits, Enforcer, Key, LeaseConfig, Pin, Place, Reference,
    Resource, ResourceUrl, Route,
};

pub fn all(
    file: &file::File,
    service: &Service,
    leases: &[LeaseConfig],
    folder: &Path,
    errors: &mut ConfigError,
) -> Vec<Resource> {
    let mut addresses = HashMap::new();
    let check = |(facts, declared): (&model::Resource, &file::Resource)| {
        errors.keep(|| {
            let (resource, place) = (resource(facts, declared, folder)?, &facts.place);
            let lease = &leases[facts.lease];
            fits_its_protocol(&resource, declared, place)?;
            fits_its_lease(&resource, lease, place)?;
            if resource.route.iter().flat_map(Route::parameters).any(|name| name == "tenant") {
                place.at("route").ensure(
                    file.tenants.is_some() && lease.pin == Pin::Context,
                    "`{tenant}` must be the context's tenant, and there is none",
                    "configure `tenants` and use `pin: context`, or rename the parameter",
                )?;
            }
            if let Some(first) =
                address(&resource).and_then(|it| addresses.insert(it, place.at("url")))
            {
                let help = "declare it once, or give each a path prefix of its own";
                let error = place.at("url").error("two resources have this address", help);
                return Err(error.at(&first, "the other"));
            }
            Ok(resource)
        })
    };
    service.resources.iter().zip(file.resources.values()).filter_map(check).collect()
}

/// What picket tells one resource's traffic from another's by.
fn address(resource: &Resource) -> Option<(String, u16, String)> {
    let (origin, prefix) = match &resource.url {
        ResourceUrl::Http { origin, prefix } => (origin, prefix.to_string()),
        ResourceUrl::Tcp(origin) => (origin, "/".into()),
        ResourceUrl::Postgres(_) => return None,
    };
    Some((origin.host.trim_end_matches('.').into(), origin.port, prefix))
}

fn resource(facts: &model::Resource, it: &file::Resource, folder: &Path) -> Checked<Resource> {
    let place = &facts.place;
    let url = place.need(&it.url, "url", "http://ledger:9000")?.0.clone();
    let prefix = match &url {
        ResourceUrl::Http { prefix, .. } => &prefix.segments[..],
        ResourceUrl::Tcp(_) | ResourceUrl::Postgres(_) => &[],
    };
    // A route outside the URL's prefix could match nothing, so it is taken to continue it.
    let whole = |Parsed(route): &Parsed<Route>| match route.segments.starts_with(prefix) {
        true => route.clone(),
        false => {
            Route { method: route.method.clone(), segments: [prefix, &route.segments].concat() }
        }
    };
    let routes = |list: &List<Parsed<Route>>| list.iter().map(whole).collect::<Vec<_>>();

    let route = it.route.as_ref().map(whole);
    let any_method = route.iter().all(|route| route.method.is_none());
    place.at("route").ensure(
        any_method,
        "a resource's route holds for every method",
        "remove the method",
    )?;
    let fields = key(&it.key, &place.at("key"))?;
    for field in &fields {
        if let Reference::Path(name) = field {
            place.need(&route, "route", &format!("/things/{{{name}}}"))?;
        }
        within_route(field, route.as_ref(), &place.at("key"))?;
    }
    let components: Vec<_> = fields.into_iter().map(|field| vec![field]).collect();

    let inner_writes = match &it.fence {
        Some(WordOr::Full(template)) => template.writes.as_ref(),
        _ => None,
    };
    place.forbid(
        &[("writes", it.writes.is_some() && inner_writes.is_some())],
        "is also under `fence`",
    )?;
    let (default, none) = (EffectLimits::default(), file::Effects::default());
    let effects = it.effects.as_ref().unwrap_or(&none);
    let size =
        |size: &Option<Parsed<file::Size>>, default| size.as_ref().map_or(default, |it| it.0.0);
    Ok(Resource {
        name: facts.name.clone(),
        via: it.via.as_ref().map(|via| via.0.clone()),
        listen: links::loopback(&it.listen, &place.at("listen"))?,
        lease: facts.lease,
        route,
        key: (!components.is_empty()).then_some(Key { components }),
        fence: facts.fence.clone(),
        reads: it.reads.as_ref().map(routes).unwrap_or_default(),
        writes: it.writes.as_ref().or(inner_writes).map(routes),
        max_request_time: duration(&it.max_request_time, Duration::from_secs(30)),
        effects: EffectLimits {
            keep: duration(&effects.keep, default.keep),
            max_answer_bytes: size(&effects.max_answer, default.max_answer_bytes),
            max_disk_bytes: size(&effects.max_disk, default.max_disk_bytes),
        },
        login: links::login(&it.user, &it.password, &it.password_file, folder, place)?,
        tls: links::tls(&it.tls, folder, place)?,
        url,
    })
}

fn fits_its_protocol(resource: &Resource, it: &file::Resource, place: &Place) -> Checked<()> {
    let (fence, at) = (&resource.fence, place.at("fence"));
    let http_only = [
        ("via", it.via.is_some()),
        ("route", it.route.is_some()),
        ("key", it.key.is_some()),
        ("reads", it.reads.is_some()),
    ];
    match &resource.url {
        ResourceUrl::Http { origin, .. } => {
            let help = "write `fence: gate`, or give a `postgres://` URL";
            at.ensure(*fence != Enforcer::Sql, "`fence: sql` is for PostgreSQL", help)?;
            place.at("tls").ensure(
                it.tls.is_none()
                    || origin.https
                    || resource.via.as_ref().is_some_and(|via| via.https),
                "`tls` is set, but the connection would be plain",
                "write `https://` in `url` or `via`",
            )?;
        }
        ResourceUrl::Tcp(_) => {
            at.ensure(
                *fence == Enforcer::None,
                "plain TCP cannot carry a fence",
                "write `fence: none`",
            )?;
            place.need(&it.listen, "listen", "127.0.0.1:6379")?;
            place.forbid(
                &[&http_only[..], &[("tls", it.tls.is_some())]].concat(),
                "does not apply to plain TCP",
            )?;
        }
        ResourceUrl::Postgres(_) => {
            let message = "PostgreSQL enforces fences inside the application's transactions";
            at.ensure(*fence == Enforcer::Sql, message, "write `fence: sql`")?;
            let keys = [&http_only[..], &[("listen", it.listen.is_some())]].concat();
            place
                .forbid(&keys, "does not apply, since the application reaches PostgreSQL itself")?;
        }
    }
    if *fence != Enforcer::Sql {
        links::forbid_login(&resource.login, "applies only to PostgreSQL", place)?;
    }
    let is_template = matches!(fence, Enforcer::Template { .. });
    place
        .forbid(&[("writes", it.writes.is_some() && !is_template)], "applies only to a template")?;
    let effects = it.effects.is_some() && *fence != Enforcer::Gate;
    place.forbid(&[("effects", effects)], "applies only to `fence: gate`")
}

fn fits_its_lease(resource: &Resource, lease: &LeaseConfig, place: &Place) -> Checked<()> {
    match resource.url {
        ResourceUrl::Http { .. } => place.ensure(
            lease.shards == 1 || resource.key.is_some(),
            "without a key, picket cannot tell which shard a request to this resource touches",
            "add both `route: /things/{id}` and `key: path.id`, or a key such as `header.NAME`",
        ),
        ResourceUrl::Tcp(_) => place.at("lease").ensure(
            lease.pin == Pin::Process,
            "plain TCP cannot carry a context",
            "use a lease with `pin: process`",
        ),
        ResourceUrl::Postgres(_) => Ok(()),
    }
}
