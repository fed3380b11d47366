//! How a record looks as a Lease object.

use std::fmt::Write;
use std::time::SystemTime;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh64::xxh64;

use crate::store::{Name, Record, Version};

pub const SERVICE_LABEL: &str = "picket/service";
pub const KIND_LABEL: &str = "picket/kind";

/// What picket reads of a Lease. The rest, above all `managedFields`, is never held in memory.
#[derive(Deserialize)]
pub struct Lease {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub struct LeaseList {
    pub metadata: Metadata,
    pub items: Vec<Lease>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next_page: String,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    #[serde(rename = "picket/kind")]
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "picket/id")]
    id: String,
    #[serde(rename = "picket/record")]
    record: String,
}

impl Lease {
    pub fn version(&self) -> anyhow::Result<Version> {
        let text = &self.metadata.resource_version;
        text.parse().ok().filter(|version| i64::try_from(*version).is_ok()).with_context(|| {
            format!("resourceVersion {text:?} is no number below 2^63, so it cannot be a fence; use another store")
        })
    }

    pub fn name(&self) -> Option<Name> {
        Name::parse(&self.metadata.labels.kind, &self.metadata.annotations.id)
    }

    pub fn into_record(self, name: Name) -> anyhow::Result<Record> {
        Ok(Record { name, version: self.version()?, value: self.metadata.annotations.record })
    }
}

/// The Lease to send. `previous` is the version and the UID of the one that it replaces.
pub fn render(service: &str, name: &Name, value: &str, previous: Option<(Version, &str)>) -> Value {
    let shown: Value = serde_json::from_str(value).unwrap_or_default();
    let seconds = shown["ttl_ms"].as_u64().map(|ms| ms.div_ceil(1000).clamp(1, i32::MAX as u64));
    let version = previous.map(|(version, _)| version.to_string());
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": object_name(service, name),
            "resourceVersion": version,
            // Without it, an update of a deleted Lease would create the Lease again.
            "uid": previous.map(|(_, uid)| uid),
            "labels": {
                "app.kubernetes.io/managed-by": "picket",
                SERVICE_LABEL: service,
                KIND_LABEL: name.kind.as_str(),
            },
            "annotations": {
                "picket/id": name.id,
                "picket/record": value,
                // An update that changes nothing would keep its version.
                "picket/replaces": version.as_deref().unwrap_or_default(),
            },
        },
        "spec": {
            "holderIdentity": shown["member"].as_str(),
            "leaseDurationSeconds": seconds,
            "renewTime": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
        },
    })
}

/// `service` is a [`label`] already.
pub fn object_name(service: &str, name: &Name) -> String {
    let parts = name.id.rsplit_once('.').map_or(vec![name.id.as_str()], |(a, b)| vec![a, b]);
    let id: Vec<_> = parts.into_iter().map(label).collect();
    format!("picket.{service}.{}.{}", name.kind.as_str(), id.join("."))
}

/// `text` itself where it is a DNS label. Otherwise what fits of it, `--` and its hash.
pub fn label(text: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if text.len() <= 63 && text.split('-').all(|word| !word.is_empty() && word.chars().all(plain)) {
        return text.to_owned();
    }
    let mut label: String =
        text.to_ascii_lowercase().chars().filter(|c| plain(*c)).take(44).collect();
    if label.is_empty() {
        label.push('x');
    }
    let _ = write!(label, "--{:016x}", xxh64(text.as_bytes(), 0));
    label
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_that_cannot_be_a_fence_is_refused() {
        let version = |text: &str| {
            let metadata = Metadata { resource_version: text.into(), ..Metadata::default() };
            Lease { metadata }.version().ok()
        };
        assert_eq!(version("9223372036854775807"), Some(i64::MAX as u64));
        for text in ["", "abc", "9223372036854775808", "340282366920938463463374607431768211455"] {
            assert_eq!(version(text), None, "{text:?}");
        }
    }
}
