//! Turns the file into settings, and refuses whatever could not be enforced at run time.

mod links;
mod operations;
mod resources;
mod tenants;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::file::{self, Parsed, Time};
use super::layers::Document;
use super::model::{self, Model};
use super::{App, Budget, Checked, Config, ConfigError, Environment, LeaseConfig, Pin, Place};

pub fn config(
    own: &Document,
    model: &Model,
    environment: &Environment,
) -> Result<Config, ConfigError> {
    let Document { file, place } = own;
    let service = &model.services[0];
    let folder = std::path::absolute(place.source().folder().join("."))
        .map_err(|error| place.error(format!("cannot find this file's folder: {error}"), ""))?;
    let mut errors = ConfigError::default();

    let member = errors.keep(|| member(file, &place.at("member")));
    errors.keep(|| {
        let fits = file.threads.is_none_or(|threads| (1..=1024).contains(&threads));
        place.at("threads").ensure(
            fits,
            "`threads` is from 1 to 1024",
            "remove it to follow the CPUs",
        )
    });
    let app = errors.keep(|| file.app.as_ref().map(|it| app(it, &place.at("app"))).transpose());
    let store = errors.keep(|| links::store(&file.store, &folder, &place.at("store")));
    let listen = errors.keep(|| links::listen(&file.listen, &folder, &place.at("listen")));
    errors.keep(|| distinct_ports(own));
    let tenants = errors.keep(|| tenants::tenants(file, &folder, &place.at("tenants")));
    let operations = operations::routed(own, model, &mut errors);

    let users = model.operations.iter().rev().filter(|operation| operation.service == 0);
    let users: HashMap<_, _> = users.filter_map(|it| Some((it.lease()?, it))).collect();
    let leases: Option<Vec<_>> = (service.leases.iter().enumerate())
        .map(|(at, it)| errors.keep(|| lease(it, &file.leases[at], users.get(&at).copied())))
        .collect();
    let resources =
        leases.as_ref().map(|leases| resources::all(file, service, leases, &folder, &mut errors));

    errors.into_result()?;
    let whole = || {
        let member = member?;
        Some(Config {
            service: service.name.clone(),
            state_dir: state_dir(file, &member, &folder, environment),
            member,
            threads: file.threads,
            app: app?,
            store: store?,
            listen: listen?,
            leases: leases?,
            resources: resources?,
            operations,
            tenants: tenants?,
        })
    };
    Ok(whole().expect("a part is missing only after an error"))
}

fn duration(time: &Option<Parsed<Time>>, default: Duration) -> Duration {
    time.as_ref().map_or(default, |Parsed(Time(duration))| *duration)
}

fn member(file: &file::File, place: &Place) -> Checked<String> {
    let member = file.member.clone().unwrap_or_default();
    let fits = (1..=255).contains(&file_name(&member).len()) && !member.contains(char::is_control);
    place.ensure(
        fits,
        "this cannot label a member",
        "use a short name on one line, as in `pod-a`",
    )?;
    Ok(member)
}

/// Different members get different names.
fn file_name(member: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let escaped = if member.starts_with('.') { NON_ALPHANUMERIC } else { ESCAPED };
    utf8_percent_encode(member, escaped).collect()
}

fn state_dir(file: &file::File, member: &str, folder: &Path, environment: &Environment) -> PathBuf {
    match &file.state_dir {
        Some(path) => folder.join(path),
        None if environment.in_pod => "/var/run/picket".into(),
        None => folder.join(".picket").join(file_name(member)),
    }
}

fn app(app: &file::App, place: &Place) -> Checked<App> {
    let is_path = |path: &String| path.starts_with('/') && path.parse::<http::Uri>().is_ok();
    let help = "write it as in `health: /healthz`";
    place.at("health").ensure(app.health.iter().all(is_path), "this is not a path", help)?;
    let url = place.need(&app.url, "url", "http://127.0.0.1:8080")?.0.clone();
    Ok(App { url, health: app.health.clone() })
}

fn lease(
    lease: &model::Lease,
    declared: &file::Lease,
    user: Option<&model::Operation>,
) -> Checked<LeaseConfig> {
    let place = &lease.place;
    let pin = match (declared.pin, user) {
        (Some(file::Pin::Context), _) | (None, Some(_)) => Pin::Context,
        (Some(file::Pin::Process) | None, None) => Pin::Process,
        (Some(file::Pin::Process), Some(user)) => {
            let message = "`pin: process` makes the whole process one invocation";
            let error = place.at("pin").error(message, "write `pin: context`");
            return Err(error.at(&user.place.at("owner"), "but this operation has its own"));
        }
    };
    let (default, none) = (Budget::default(), file::Budget::default());
    let (budget, at) = (declared.budget.as_ref().unwrap_or(&none), place.at("budget"));
    if pin == Pin::Process {
        place.at("shards").ensure(
            lease.shards == 1,
            "a lease that is pinned to the process has one shard",
            "give it an operation, or write `pin: context` for work that the local API admits",
        )?;
        let keys =
            [("operation", budget.operation.is_some()), ("effects", budget.effects.is_some())];
        at.forbid(&keys, "does not apply to a lease that is pinned to the process")?;
    }
    let effects = budget.effects.map_or(Ok(default.effects), u32::try_from).map_err(|_| {
        at.at("effects").error("this budget is too large", format!("choose up to {}", u32::MAX))
    })?;
    let budget = Budget {
        operation: duration(&budget.operation, default.operation),
        cleanup: duration(&budget.cleanup, default.cleanup),
        effects,
    };
    Ok(LeaseConfig { name: lease.name.clone(), shards: lease.shards, pin, budget })
}

fn distinct_ports(Document { file, place }: &Document) -> Checked<()> {
    let file::Listen { inbound, outbound, api, admin, .. } = &file.listen;
    let own = [("inbound", inbound), ("outbound", outbound), ("api", api), ("admin", admin)];
    let own = own.map(|(key, address)| (place.at("listen").at(key), address));
    let resources = (file.resources.iter())
        .map(|(name, it)| (place.at("resources").member(name).at("listen"), &it.listen));
    let mut taken = HashMap::<u16, Vec<(SocketAddr, Place)>>::new();
    for (place, address) in own.into_iter().chain(resources) {
        let Some(address) = links::address(address).filter(|it| it.port() != 0) else { continue };
        let others = taken.entry(address.port()).or_default();
        let any = |address: &SocketAddr| address.ip().is_unspecified();
        if let Some((_, first)) =
            others.iter().find(|(it, _)| *it == address || any(it) || any(&address))
        {
            let error = place.error("two listeners share this port", "give each its own");
            return Err(error.at(first, "the other"));
        }
        others.push((address, place));
    }
    Ok(())
}
