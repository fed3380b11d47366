//! Defaults, the file and variables, merged by figment into one typed document.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

use figment::error::{Actual, Kind};
use figment::providers::Serialized;
use figment::value::{Dict, Map, Value};
use figment::{Figment, Metadata, Profile, Provider};

use super::diagnostic::nearest;
use super::file::File;
use super::place::{Place, Source};
use super::variables::top_level_keys;
use super::yaml::Content;
use super::{Diagnostic, Environment};

const MAX_FILE_MIB: u64 = 64;

pub struct Document {
    pub file: File,
    pub place: Place,
}

pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let limit = MAX_FILE_MIB << 20;
    if std::fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {MAX_FILE_MIB} MiB")));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8, so save the file as UTF-8"))
    })
}

pub fn merge(mut source: Source, environment: &Environment) -> Result<Document, Diagnostic> {
    source.variables = environment.overrides(&source.root)?;
    let place = Place::root(source);
    let source = place.source();
    let is_mapping = matches!(source.root.content, Content::Map(_) | Content::Null);
    place.ensure(is_mapping, "a config is a mapping of keys", "begin with `service: NAME`")?;

    // Pods with a SQLite file each would all lead.
    let store = if environment.in_pod { "kubernetes" } else { "sqlite:picket.db" };
    let defaults = Figment::new()
        .merge(Serialized::default("member", rustix::system::uname().nodename().to_string_lossy()))
        .merge(Serialized::default("store.url", store));
    let with_file = defaults.merge(Layer(|| source.root.to_value()));
    let layers = (source.variables.iter())
        .fold(with_file, |layers, variable| layers.merge(Layer(|| variable.to_value())));

    let mut file: File = layers.extract_lossy().map_err(|error| explain(&error, &place))?;
    file.leases.restore_order(&place.at("leases"));
    file.resources.restore_order(&place.at("resources"));
    file.operations.restore_order(&place.at("operations"));
    Ok(Document { file, place })
}

/// `own`, followed by every file that it includes, directly or not, once each.
pub fn with_includes(own: Document) -> Result<Vec<Document>, Diagnostic> {
    let mut seen: HashSet<_> = own.place.source().path.canonicalize().into_iter().collect();
    let mut documents = vec![own];
    let mut next = 0;
    while let Some(Document { file, place }) = documents.get(next) {
        let mut included = Vec::new();
        for (index, name) in file.include.iter().flat_map(|names| names.iter()).enumerate() {
            let path = place.source().folder().join(name);
            let unreadable = |error| {
                let message = format!("cannot read {}: {error}", path.display());
                let help = "a relative path starts at the folder of the file that names it";
                place.at("include").member(index).error(message, help)
            };
            if seen.insert(path.canonicalize().map_err(unreadable)?) {
                let source = Source::parse(&path, &read(&path).map_err(unreadable)?)?;
                included.push(merge(source, &Environment::default())?);
            }
        }
        documents.extend(included);
        next += 1;
    }
    Ok(documents)
}

struct Layer<F>(F);

impl<F: Fn() -> Value> Provider for Layer<F> {
    fn metadata(&self) -> Metadata {
        Metadata::named("config")
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        let mut layer = self.0().into_dict().unwrap_or_default();
        layer.retain(|key, _| !key.starts_with("x-"));
        // A section with nothing in it sets nothing, and must not wipe the layers below.
        layer.retain(|key, value| {
            value.to_empty().is_none() || !top_level_keys().any(|it| it == key)
        });
        // Spelt out before merging, or a variable for `store.ttl` would replace the URL.
        match layer.get_mut("store") {
            Some(url @ Value::String(..)) => {
                *url = Dict::from([("url".to_owned(), url.clone())]).into()
            }
            Some(Value::Dict(_, store)) => {
                store.retain(|key, it| key != "url" || it.to_empty().is_none())
            }
            _ => {}
        }
        Ok(Profile::Default.collect(layer))
    }
}

/// Never repeats the value, which may be a secret.
fn explain(error: &figment::Error, root: &Place) -> Diagnostic {
    let place = error.path.iter().fold(root.clone(), |place, key| place.member(key));
    match &error.kind {
        // An unquoted comma cuts a password in two, and makes a key of the rest.
        Kind::UnknownField(name, known) if place.is_masked() => place
            .error("unknown key", nearest("key", name, *known))
            .note("quote a password that holds a comma"),
        Kind::UnknownField(name, known) => place.unknown("key", name, *known),
        Kind::UnknownVariant(name, known) => place.unknown("value", name, *known),
        Kind::InvalidType(actual, expected) | Kind::InvalidValue(actual, expected) => {
            let found = match actual {
                Actual::Str(_) => "text",
                Actual::Float(_) => "a number with a decimal point",
                Actual::Signed(_) => "a negative number",
                Actual::Seq => "a list",
                Actual::Map => "a mapping",
                Actual::Unit | Actual::Option => "nothing",
                _ => "another kind of value",
            };
            let expected = match expected.split(' ').next() {
                Some("u32" | "u64" | "usize") => "a whole number, 0 or more",
                _ if expected == "a map" => "a mapping of names",
                _ if expected == "a string" || expected == "path string" => "text",
                _ if expected == "a sequence" => "a list",
                _ => expected,
            };
            let help = "`picket schema` describes every key";
            place.error(format!("expected {expected}, found {found}"), help)
        }
        other => place.refuse(&other.to_string()),
    }
}
