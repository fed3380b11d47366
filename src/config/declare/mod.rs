//! Resolves the names in a config and its includes, and refuses facts that do not fit together.

mod channels;
mod operation;
mod service;
mod steps;

use std::collections::HashMap;

use super::layers::Document;
use super::model::Model;
use super::{Checked, ConfigError, Place, Reference, Route, file};
use channels::Channels;

/// What the names in one file can refer to.
struct Names<'a> {
    file: &'a file::File,
    service: &'a str,
    channels: &'a Channels,
    /// By service and name: the index in the model, and the declaration.
    operations: &'a HashMap<(&'a str, &'a str), (usize, &'a file::Operation)>,
}

pub fn model(documents: &[Document]) -> Result<Model, ConfigError> {
    let mut errors = ConfigError::default();
    let services: Vec<_> = documents.iter().map(|own| service::declare(own, &mut errors)).collect();
    let mut seen = HashMap::new();
    for (service, Document { place, .. }) in services.iter().zip(documents) {
        let place = place.at("service");
        errors.keep(|| match seen.insert(&service.name, place.clone()) {
            Some(first) if !service.name.is_empty() => Err(place
                .error(format!("two files declare `{}`", service.name), "include only one of them")
                .at(&first, "first declared here")),
            _ => Ok(()),
        });
    }
    let channels = Channels::declare(documents, &mut errors);
    errors.into_result()?;

    let declared = || {
        let documents = documents.iter().enumerate();
        documents.flat_map(|(index, own)| own.file.operations.iter().map(move |op| (index, op)))
    };
    let by_name = declared()
        .enumerate()
        .map(|(index, (service, (name, op)))| ((&*services[service].name, &**name), (index, op)))
        .collect();
    let mut errors = ConfigError::default();
    let mut operations = Vec::new();
    for (index, (name, declared)) in declared() {
        let (Document { file, place }, service) = (&documents[index], &services[index]);
        let names =
            Names { file, service: &service.name, channels: &channels, operations: &by_name };
        let place = place.at("operations").member(name);
        operations.extend(
            errors.keep(|| operation::declare(name, declared, (index, service), &names, place)),
        );
    }
    errors.into_result()?;
    Ok(Model { services, channels: channels.into_list(), operations })
}

/// Such a name goes into headers, file names, store keys and `SERVICE/LEASE/SHARD` as it is.
pub fn safe_name(name: &str, place: &Place) -> Checked<String> {
    let safe = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 63
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let help = "use up to 63 ASCII letters, digits, `-`, `_` and `.`, with a letter or digit first";
    place.ensure(safe, "this name is not safe in headers and file names", help)?;
    Ok(name.into())
}

pub fn parsed<T>(result: Result<T, String>, place: &Place) -> Checked<T> {
    result.map_err(|text| place.refuse(&text))
}

/// A list of references that is either absent or has something in it.
pub fn key(fields: &Option<file::Fields>, place: &Place) -> Checked<Vec<Reference>> {
    let empty = fields.as_ref().is_some_and(|fields| fields.is_empty());
    place.ensure(!empty, "this key is empty", "name at least one field, as in `body.id`")?;
    Ok(fields.as_ref().map(file::Fields::values).unwrap_or_default())
}

pub fn within_route(field: &Reference, route: Option<&Route>, place: &Place) -> Checked<()> {
    match (field, route) {
        (Reference::Path(name), Some(route)) if !route.parameters().any(|other| other == name) => {
            let help = match route.parameters().next() {
                Some(_) => super::diagnostic::nearest("parameter", name, route.parameters()),
                None => format!("add `{{{name}}}` to the route"),
            };
            Err(place.error(format!("the route `{route}` has no `{{{name}}}`"), help))
        }
        _ => Ok(()),
    }
}
