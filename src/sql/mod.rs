//! PostgreSQL as a protected resource: the SQL that enforces fences, and the raising of its marks.

mod marks;

use std::collections::BTreeSet;

use anyhow::{bail, ensure};

pub use self::marks::Marks;
use crate::config::{Config, Enforcer, Resource, ResourceUrl, Secret};
use crate::store::postgres::connection::{identifier, literal, parse};

const SCHEMA: &str = include_str!("schema.sql");

fn databases(config: &Config) -> impl Iterator<Item = (&Resource, &Secret)> {
    config.resources.iter().filter_map(|resource| match (&resource.fence, &resource.url) {
        (Enforcer::Sql, ResourceUrl::Postgres(url)) => Some((resource, url)),
        _ => None,
    })
}

/// What `picket sql` prints: one transaction, which can be run again. It is for the resource
/// `only`, or else for all with `fence: sql`.
pub fn script(config: &Config, only: Option<&str>, tables: &[String]) -> anyhow::Result<String> {
    let (mut roles, mut leases) = (BTreeSet::new(), BTreeSet::new());
    for (resource, url) in databases(config) {
        if only.is_none_or(|name| name == resource.name) {
            roles.extend(parse(url, &resource.login)?.get_user().map(identifier));
            leases.insert(format!("{}/{}", config.service, config.leases[resource.lease].name));
        }
    }
    if let Some(name) = only {
        ensure!(!leases.is_empty(), "the config has no resource {name:?} with `fence: sql`");
    }
    let mut script = format!("BEGIN;\nSET LOCAL client_min_messages = warning;\n\n{SCHEMA}");
    if roles.is_empty() {
        script += "-- The config names no role. Grant it EXECUTE ON FUNCTION picket.raise_mark.\n";
    }
    for role in roles {
        script += &format!("GRANT EXECUTE ON FUNCTION picket.raise_mark TO {role};\n");
    }
    for table in tables {
        let lease = match Vec::from_iter(&leases)[..] {
            [lease] => literal(lease),
            [] => bail!("--table needs a resource with `fence: sql`, or no write could ever pass"),
            _ => bail!("several leases have a resource with `fence: sql`; choose with --resource"),
        };
        script += &format!("\nSELECT picket.protect({}, {lease});\n", literal(table));
    }
    Ok(script + "\nCOMMIT;\n")
}
