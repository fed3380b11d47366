//! Which effect a request is, and what it asks for. Both hashes are on disk, so neither may change.

use http::header::UPGRADE;
use ring::digest::{Context, SHA256};

use crate::config::{Reference, Resource};
use crate::gate::stamp::Stamp;
use crate::http::headers::{EFFECT, same_name};
use crate::http::{Code, Refusal, Request};

const MAX_ID: usize = 1024;

/// The headers that change what a write does. Others, such as dates, traces and credentials,
/// differ between attempts.
const MEANINGFUL: [&str; 11] = [
    "content-encoding",
    "content-range",
    "content-type",
    "destination",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "x-amz-copy-source",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

pub type Hash = [u8; 32];

#[derive(Clone, Copy)]
pub struct Identity {
    pub id: Hash,
    pub digest: Hash,
}

/// The id within its tenant.
pub fn id(request: &Request, stamp: &Stamp) -> Result<Hash, Refusal> {
    let mut ids = request.headers().get_all(EFFECT).iter();
    let is_upgrade = request.headers().contains_key(UPGRADE);
    match (ids.next(), ids.next()) {
        (Some(id), None) if (1..=MAX_ID).contains(&id.len()) && !is_upgrade => {
            let tenant = stamp.tenant.as_ref().map_or(&[][..], |tenant| tenant.as_bytes());
            Ok(hash([tenant, id.as_bytes()]))
        }
        _ => Err(Code::BadRequest.because(format!(
            "Give Picket-Effect once, with 1 to {MAX_ID} bytes, and not on an upgrade. The request was not sent."
        ))),
    }
}

pub fn digest(resource: &Resource, request: &Request, body: &[u8]) -> Hash {
    let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
    let references = resource.key.iter().flat_map(|key| key.components.iter().flatten());
    let key_headers = references.filter_map(|reference| match reference {
        Reference::Header(name) => Some(name.as_str()),
        _ => None,
    });
    let headers = MEANINGFUL.into_iter().chain(key_headers).flat_map(|name| {
        let lines = request.headers().iter();
        lines
            .filter(move |(it, _)| same_name(it.as_str(), name))
            .flat_map(move |(_, value)| [name.as_bytes(), value.as_bytes()])
    });
    hash([request.method().as_str().as_bytes(), target.as_bytes(), body].into_iter().chain(headers))
}

/// Each part goes in with its length, so that no two lists run together.
fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Hash {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}
