//! What the process's surroundings add to the config.

use figment::providers::Env;
use figment::value::{Dict, Value};

use super::Diagnostic;
use super::place::Location;
use super::redact::names_a_secret;
use super::yaml::{self, Node};

const PLAIN_KEYS: [&str; 5] = ["service", "member", "state_dir", "threads", "include"];
const SECTIONS: [&str; 8] =
    ["app", "store", "listen", "leases", "resources", "operations", "channels", "tenants"];

#[derive(Default)]
pub struct Environment {
    pub in_pod: bool,
    /// Names, without `PICKET_`, and their values.
    pub variables: Vec<(String, String)>,
}

/// A variable that sets a config value.
pub struct Variable {
    pub name: String,
    pub keys: Vec<String>,
    value: Value,
}

impl Environment {
    pub fn of_this_process() -> Self {
        Self {
            in_pod: std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
            variables: Env::prefixed("PICKET_").iter().map(|(k, v)| (k.to_string(), v)).collect(),
        }
    }

    /// Those that are config, the more specific last.
    pub(super) fn overrides(&self, file: &Node) -> Result<Vec<Variable>, Diagnostic> {
        let mut overrides = Vec::new();
        for (name, value) in &self.variables {
            let key = name.to_ascii_lowercase();
            if is_injected_by_kubernetes(&key, value) || !is_meant_as_config(&key) {
                continue;
            }
            let name = format!("PICKET_{}", name.to_ascii_uppercase());
            let keys = spelt_as_in(file, &key);
            let structured = value.starts_with(['[', '{']) && !keys.iter().any(|k| is_text(k));
            let value = match structured.then(|| yaml::parse(value)) {
                Some(Ok(node)) => node.to_value(),
                // An IPv6 address begins with a bracket too.
                Some(Err(_)) | None => value.clone().into(),
            };
            if let Some((section, rest)) = key.split_once('_')
                && SECTIONS.contains(&section)
                && keys.len() == 1
            {
                let meant = format!("PICKET_{section}__{rest}").to_ascii_uppercase();
                return Err(Diagnostic::error(format!("unknown key `{key}`"))
                    .found(Location::Variable(name), "")
                    .help(format!("put two underscores between levels, as in {meant}")));
            }
            overrides.push(Variable { name, keys, value });
        }
        overrides.sort_by_key(|variable| variable.keys.len());
        Ok(overrides)
    }
}

impl Variable {
    pub(super) fn to_value(&self) -> Value {
        let nest = |value, key: &String| Dict::from([(key.clone(), value)]).into();
        self.keys.iter().rfold(self.value.clone(), nest)
    }
}

pub fn top_level_keys() -> impl Iterator<Item = &'static str> {
    PLAIN_KEYS.into_iter().chain(SECTIONS)
}

fn is_text(key: &str) -> bool {
    names_a_secret(key) || ["user", "member"].contains(&key)
}

/// Each Service whose name begins with `picket` gives every pod of its namespace such variables.
fn is_injected_by_kubernetes(key: &str, value: &str) -> bool {
    let words: Vec<_> = key.split('_').collect();
    let pair = |pair: &[&str]| match pair {
        ["service", "host" | "port"] => true,
        ["port", number] => number.parse::<u16>().is_ok(),
        _ => false,
    };
    words.windows(2).any(pair) || (words.last() == Some(&"port") && value.contains("p://"))
}

/// Other variables, such as `PICKET_CONFIG` and `PICKET_FENCE`, share the prefix.
fn is_meant_as_config(key: &str) -> bool {
    key.contains("__")
        || key.split_once('_').is_some_and(|(first, _)| SECTIONS.contains(&first))
        || top_level_keys().any(|known| strsim::osa_distance(key, known) <= 1)
}

/// A variable's name has neither hyphens nor case, so `ORDER_BOOK` finds the file's `order-book`.
fn spelt_as_in(file: &Node, key: &str) -> Vec<String> {
    let mut node = Some(file);
    let spell = |word: &str| {
        let alike = |key: &&str| key.replace(['-', '.'], "_").eq_ignore_ascii_case(word);
        let inexact = node.filter(|node| node.child(word).is_none());
        let key = inexact.and_then(|node| node.keys().find(alike)).unwrap_or(word);
        node = node.and_then(|node| node.child(key));
        key.to_owned()
    };
    key.split("__").map(spell).collect()
}
