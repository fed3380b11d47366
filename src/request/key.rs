//! Taking a declared key from a request.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Extent, Parameters, Path, json};
use crate::config::{Key, Reference, Resource, Route};
use crate::http::{Code, Refusal, Request, headers};

pub const MAX_KEYED_BODY: usize = 16 * 1024 * 1024;
const KEYED_BODY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_KEY: usize = 4096;
/// The bytes that all such bodies may take at once.
static KEYED_BODIES: Semaphore = Semaphore::const_new(8 * MAX_KEYED_BODY);

/// The key's bytes. Several components are joined by a zero byte. `matched` gives `path.` values.
pub async fn key_of(
    key: &Key,
    request: &mut Request,
    matched: Option<(&Route, &Parameters)>,
) -> Result<Vec<u8>, Refusal> {
    let in_body =
        key.components.iter().flatten().any(|reference| matches!(reference, Reference::Body(_)));
    let body = if in_body { Box::pin(read_body(request)).await? } else { Bytes::new() };
    let mut joined = Vec::new();
    for spellings in &key.components {
        let mut value = None;
        for reference in spellings {
            let values = values(reference, request, matched, &body)
                .map_err(|cause| missing(reference, &cause))?;
            for next in values {
                if value.as_ref().is_some_and(|value| *value != next) {
                    return Err(missing(reference, "it is given twice, with different values"));
                }
                value = Some(next);
            }
        }
        let value = value
            .filter(|value| !value.is_empty())
            .ok_or_else(|| missing(&spellings[0], "it is absent or empty"))?;
        if value.len() > MAX_KEY {
            return Err(missing(
                &spellings[0],
                &format!("it is over the limit of {MAX_KEY} bytes"),
            ));
        }
        joined = if joined.is_empty() { value } else { [joined, value].join(&0) };
    }
    Ok(joined)
}

/// What a request touches at a resource.
#[derive(Default)]
pub struct Touched {
    /// `None` where the resource declares no key, or a read does not give it.
    pub key: Option<Vec<u8>>,
    /// The route's `{tenant}`.
    pub tenant: Option<Vec<u8>>,
}

/// A write must give the key where the lease has several shards, since any shard could be its own.
pub async fn resource_key(
    resource: &Resource,
    shards: u32,
    request: &mut Request,
    is_write: bool,
) -> Result<Touched, Refusal> {
    let mut touched = Touched::default();
    let mut matched = None;
    if let Some(route) = &resource.route {
        let found =
            Path::new(request.uri().path()).find([(0, route)].into_iter(), Extent::Prefix)?;
        matched = found.map(|(_, parameters)| (route, parameters));
    }
    let matched = matched.as_ref().map(|(route, parameters)| (*route, parameters));
    touched.tenant =
        matched.and_then(|(route, parameters)| parameters.get(route, "tenant")).map(Vec::from);
    if let Some(key) = resource.key.as_ref().filter(|_| shards > 1) {
        touched.key = match key_of(key, request, matched).await {
            Err(refusal) if refusal.code == Code::MissingKey && !is_write => None,
            key => Some(key?),
        };
    }
    Ok(touched)
}

/// The whole body, within the stated limits. The request can still be sent on.
pub async fn read_body(request: &mut Request) -> Result<Bytes, Refusal> {
    let late = |_| {
        Code::BadRequest.because(
            "The body, which picket must read whole, did not arrive within 60 s. Nothing ran.",
        )
    };
    let body = timeout(
        KEYED_BODY_TIMEOUT,
        request.body_mut().buffer_within(MAX_KEYED_BODY, Some(&KEYED_BODIES)),
    )
    .await
    .map_err(late)?;
    // The caller has been told to continue already.
    request.headers_mut().remove(http::header::EXPECT);
    body
}

fn values(
    reference: &Reference,
    request: &Request,
    matched: Option<(&Route, &Parameters)>,
    body: &[u8],
) -> Result<Vec<Vec<u8>>, String> {
    Ok(match reference {
        Reference::Path(name) => matched
            .and_then(|(route, parameters)| parameters.get(route, name))
            .map(Vec::from)
            .into_iter()
            .collect(),
        Reference::Query(name) => {
            let pairs =
                form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            pairs.filter(|(it, _)| it == name).map(|(_, value)| value.into_owned().into()).collect()
        }
        Reference::Header(name) => {
            let lines = request
                .headers()
                .iter()
                .filter(|(it, _)| headers::same_name(it.as_str(), name.as_str()));
            lines.map(|(_, value)| value.as_bytes().into()).collect()
        }
        Reference::Body(members) => {
            let value = json::find(body, members)
                .map_err(|cause| format!("the body is not the JSON expected ({cause})"))?;
            value.map(String::into_bytes).into_iter().collect()
        }
    })
}

fn missing(reference: &Reference, cause: &str) -> Refusal {
    Code::MissingKey.because(format!(
        "Cannot read the key `{reference}`: {cause}. Nothing ran. Send the request again with it."
    ))
}
