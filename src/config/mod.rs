//! The config file: its loading, its diagnostics, and the checked settings that result.
//!
//! `yaml` reads the text, `layers` adds defaults and variables and yields a typed `file`. From
//! that, `declare` builds the [`model`] that proofs work on and `check` builds the [`Config`].

mod check;
mod declare;
mod diagnostic;
mod file;
mod layers;
pub mod model;
mod origin;
mod place;
mod redact;
mod reference;
mod route;
mod settings;
mod url;
mod variables;
mod yaml;

use std::io::ErrorKind;
use std::path::Path;

pub use diagnostic::{ConfigError, Diagnostic, plain};
pub use origin::{Origin, is_loopback};
pub use place::Place;
pub use reference::Reference;
pub use route::{Route, Segment};
pub use settings::*;
pub use variables::Environment;

use model::Model;
use place::Source;

type Checked<T> = Result<T, Diagnostic>;

/// The settings in the file at `path`, with defaults under them and `PICKET_` variables on top.
pub fn load(path: &Path) -> Result<Config, ConfigError> {
    Ok(load_with_model(path)?.0)
}

/// Like [`load`], with the facts that the file and its includes declare.
pub fn load_with_model(path: &Path) -> Result<(Config, Model), ConfigError> {
    let text = layers::read(path).map_err(|error| {
        let unread = Diagnostic::error(format!("cannot read {}: {error}", path.display()));
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::IsADirectory => {
                unread.help("name the config file with `-c FILE` or PICKET_CONFIG")
            }
            _ => unread,
        }
    })?;
    parse_with_model(&text, path, &Environment::of_this_process())
}

/// Reads `text` as `picket.yaml` in `folder`, outside a pod and with no variables.
pub fn parse(text: &str, folder: &Path) -> Result<Config, ConfigError> {
    Ok(parse_with_model(text, &folder.join("picket.yaml"), &Environment::default())?.0)
}

/// Reads `text` as the file at `path`.
pub fn parse_with_model(
    text: &str,
    path: &Path,
    environment: &Environment,
) -> Result<(Config, Model), ConfigError> {
    let own = layers::merge(Source::parse(path, text)?, environment)?;
    let documents = layers::with_includes(own)?;
    let model = declare::model(&documents)?;
    let config = check::config(&documents[0], &model, environment)?;
    Ok((config, model))
}

/// The JSON Schema of the config file.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<file::File>()
}
