//! An answer as it is kept for replay.

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::http::headers::REPLAYED;
use crate::http::{Body, Response};

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Answer {
    /// `body` is what buffering the response gave.
    pub fn of(response: &Response, body: Bytes) -> Self {
        let (status, headers) = (response.status(), response.headers().clone());
        Self { status, headers, body, trailers: response.body().trailers().cloned() }
    }

    pub fn replay(self) -> Response {
        let mut response = Response::new(Body::whole(self.body, self.trailers));
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
        response
    }
}

/// A line of `name:value` for each header. Neither part can hold a line break.
pub fn to_lines(headers: &HeaderMap) -> Vec<u8> {
    let lines = headers
        .iter()
        .flat_map(|(name, value)| [name.as_ref(), &b":"[..], value.as_bytes(), b"\n"]);
    lines.flatten().copied().collect()
}

pub fn from_lines(lines: &[u8]) -> anyhow::Result<HeaderMap> {
    let header = |line: &[u8]| {
        let colon = line.iter().position(|byte| *byte == b':').context("a header has no colon")?;
        Ok((HeaderName::from_bytes(&line[..colon])?, HeaderValue::from_bytes(&line[colon + 1..])?))
    };
    lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).map(header).collect()
}
