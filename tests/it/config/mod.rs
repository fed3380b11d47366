//! Reading the config: what it yields, and what it refuses.

mod reading;
mod refusals;
mod settings;

use std::path::Path;

use picket::config::{Config, ConfigError, Environment, parse_with_model};

use crate::support::picket::BINARY;
use crate::support::process::command;

type Variables<'a> = &'a [(&'a str, &'a str)];

fn read(yaml: &str, variables: Variables) -> Result<Config, ConfigError> {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    let environment = Environment { in_pod: false, variables: variables.collect() };
    Ok(parse_with_model(yaml, Path::new("/etc/picket/picket.yaml"), &environment)?.0)
}

#[track_caller]
fn refusal(yaml: &str) -> String {
    read(yaml, &[]).expect_err(yaml).to_string()
}

/// Replaces the one place where `old` stands.
#[track_caller]
pub fn edit(text: &str, old: &str, new: &str) -> String {
    assert_eq!(text.matches(old).count(), 1, "{old:?} in {text}");
    text.replace(old, new)
}

/// The exit status, standard output and standard error of the real binary.
pub fn picket(folder: &Path, arguments: &[&str], variables: Variables) -> (i32, String, String) {
    let mut command = command(BINARY);
    let output =
        command.args(arguments).envs(variables.iter().copied()).current_dir(folder).output();
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().expect("it exits by itself"), text(output.stdout), text(output.stderr))
}
