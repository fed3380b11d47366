//! The operations that picket routes. They come from the same facts that the proofs use.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::config::layers::Document;
use crate::config::model::{self, Model, RoutingKey};
use crate::config::{
    Checked, Concurrency, ConfigError, Key, Operation, Owner, Reference, Route, Segment,
};

pub fn routed(own: &Document, model: &Model, errors: &mut ConfigError) -> Vec<Operation> {
    let own_operations = model.operations.iter().filter(|operation| operation.service == 0);
    let routed: Vec<_> =
        own_operations.filter_map(|it| Some((it, it.input.route.as_ref()?))).collect();
    if let Some((first, _)) = routed.first() {
        errors.keep(|| {
            first.place.at("input").at("route").ensure(
                own.file.app.is_some(),
                "picket has nowhere to send this operation",
                "add `app: { url: http://127.0.0.1:8080 }` at the top of the file",
            )
        });
    }
    let mut shapes = HashMap::new();
    let check = |(declared, route): (&model::Operation, &Route)| {
        errors.keep(|| {
            let place = declared.place.at("input").at("route");
            if let Some(first) = shapes.insert(shape(route), place.clone()) {
                let error = place.error("two operations have this route", "give each its own");
                return Err(error.at(&first, "the other"));
            }
            operation(declared, route)
        })
    };
    routed.into_iter().filter_map(check).collect()
}

/// The same for two routes that match the same requests. Many frameworks ignore a path's case.
fn shape(route: &Route) -> String {
    let segments = route.segments.iter().map(|segment| match segment {
        Segment::Literal(text) => Segment::Literal(text.to_ascii_lowercase()),
        Segment::Parameter(_) => Segment::Parameter(String::new()),
        Segment::Rest(_) => Segment::Rest(String::new()),
    });
    Route { method: route.method.clone(), segments: segments.collect() }.to_string()
}

fn operation(declared: &model::Operation, route: &Route) -> Checked<Operation> {
    let owner = declared.lease().map(|lease| Checked::Ok(Owner { lease, key: key(declared)? }));
    let concurrency = match declared.concurrency {
        // Picket reads keys only under a lease, and one at a time is serial for each key too.
        Concurrency::PerKey if owner.is_none() => Concurrency::AtMost(1),
        declared => declared,
    };
    let (name, route) = (declared.name.clone(), route.clone());
    let is_ordered = declared.requires.ordering.is_some();
    Ok(Operation { name, route, owner: owner.transpose()?, concurrency, is_ordered })
}

fn key(operation: &model::Operation) -> Checked<Option<Key>> {
    let schemas = &operation.input.schemas;
    let components = match operation.owner.as_ref().map(|owner| &owner.key) {
        None | Some(RoutingKey::None) => return Ok(None),
        Some(RoutingKey::Fields(names)) => (names.iter())
            .map(|name| distinct(schemas.iter().map(|schema| schema.field(name))))
            .collect(),
        Some(RoutingKey::Grouping) => {
            let width = schemas.iter().map(|schema| schema.key.len()).max().unwrap_or(0).max(1);
            // Where a requirement rests on the key, its failed proof explains a missing one.
            let requires = &operation.requires;
            let explained = requires.serialization.is_some() || requires.ordering.is_some();
            let misfit = |length| length != width && !(length == 0 && explained);
            if let Some(schema) = schemas.iter().find(|schema| misfit(schema.key.len())) {
                let help = "give every admitted schema a `key` with the same number of fields";
                let error =
                    schema.place.error(format!("picket cannot route `{}`", schema.name), help);
                return Err(error.at(&operation.place.at("owner"), "routed by its key here"));
            }
            let component = |at| distinct(schemas.iter().filter_map(|schema| schema.key.get(at)));
            (0..width).map(component).collect()
        }
    };
    Ok(Some(Key { components }))
}

fn distinct<'a>(fields: impl Iterator<Item = &'a Reference>) -> Vec<Reference> {
    fields.collect::<IndexSet<_>>().into_iter().cloned().collect()
}
