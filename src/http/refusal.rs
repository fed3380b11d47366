//! Every way in which picket says no, and the one table that turns each into an answer.

use std::borrow::Cow;

use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prometheus::IntCounter;

use super::{Response, json};
use crate::metrics;

const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const GRPC_MESSAGE_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

macro_rules! codes {
    ($($variant:ident $name:literal $status:literal $grpc:literal $proxy_error:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($variant),* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            fn row(self) -> Row {
                match self {
                    $(Self::$variant => Row {
                        name: $name,
                        status: $status,
                        grpc_status: $grpc,
                        proxy_status: concat!("picket; error=", $proxy_error, "; details=\"", $name, "\""),
                    }),*
                }
            }
        }
    };
}

struct Row {
    name: &'static str,
    status: u16,
    grpc_status: u16,
    proxy_status: &'static str,
}

// gRPC clients retry UNAVAILABLE (14), so only what was certainly not sent gets it.
codes! {
    NotHolder        "not-holder"        503 14 "http_request_denied",
    NoOwner          "no-owner"          503 14 "destination_unavailable",
    Revoked          "revoked"           409 10 "http_request_denied",
    NoContext        "no-context"        428  9 "http_request_denied",
    WrongShard       "wrong-shard"       409  9 "http_request_denied",
    EffectsExhausted "effects-exhausted" 409  8 "http_request_denied",
    MissingKey       "missing-key"       400  3 "http_request_error",
    Unfenceable      "unfenceable"       403  7 "http_request_denied",
    StaleFence       "stale-fence"       409 10 "http_request_denied",
    Unfenced         "unfenced"          428  9 "http_request_denied",
    UnknownFence     "unknown-fence"     403  7 "http_request_denied",
    OutcomeUnknown   "outcome-unknown"   502  2 "http_response_incomplete",
    Unreachable      "unreachable"       502 14 "destination_unavailable",
    Overloaded       "overloaded"        503 14 "connection_limit_reached",
    Stuck            "stuck"             503 14 "destination_unavailable",
    EffectMismatch   "effect-mismatch"   422  3 "http_request_error",
    Unauthenticated  "unauthenticated"   401 16 "http_request_denied",
    Forbidden        "forbidden"         403  7 "http_request_denied",
    AmbiguousRequest "ambiguous-request" 400  3 "http_request_error",
    BadRequest       "bad-request"       400  3 "http_request_error",
    TooLarge         "too-large"         413  8 "http_request_error",
    NotFound         "not-found"         404 12 "http_request_error",
}

impl Code {
    pub fn as_str(self) -> &'static str {
        self.row().name
    }

    /// `detail` names the cause and the way out.
    pub fn because(self, detail: impl Into<Cow<'static, str>>) -> Refusal {
        Refusal { code: self, detail: detail.into() }
    }

    /// Whether an answer with these headers is such a refusal by the next picket on the way.
    pub fn is_in(self, headers: &HeaderMap) -> bool {
        headers.get(PROXY_STATUS).is_some_and(|value| value == self.row().proxy_status)
    }

    /// Makes every code's series exist before the first refusal.
    pub fn register_metrics() {
        for code in Self::ALL {
            code.counter();
        }
    }

    pub fn counter(self) -> IntCounter {
        metrics::REFUSED.with_label_values(&[self.as_str()])
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub code: Code,
    pub detail: Cow<'static, str>,
}

impl Refusal {
    /// The first sentence, for quoting where the advice to a caller would not fit.
    pub fn cause(&self) -> String {
        self.detail.split(". ").next().unwrap_or_default().to_owned()
    }

    pub fn count(&self) {
        self.code.counter().inc();
        tracing::debug!(code = self.code.as_str(), detail = ?self.detail, "refused a request");
    }

    /// A whole HTTP/1.1 answer, for a connection that hyper never gets.
    pub fn to_wire(&self) -> Vec<u8> {
        let row = self.code.row();
        let body = self.problem_json(&row).to_string();
        let head = format!(
            "HTTP/1.1 {} \r\nContent-Type: application/problem+json\r\nProxy-Status: {}\r\nRetry-After: 1\r\n\
             Connection: close\r\nContent-Length: {}\r\n\r\n",
            row.status,
            row.proxy_status,
            body.len(),
        );
        (head + &body).into()
    }

    /// Also counts the refusal.
    pub fn into_response(self, grpc: bool) -> Response {
        self.count();
        let row = self.code.row();
        let mut response = if grpc { self.grpc(&row) } else { self.problem(&row) };
        let headers = response.headers_mut();
        headers.insert(PROXY_STATUS, HeaderValue::from_static(row.proxy_status));
        match row.status {
            503 => headers.insert(RETRY_AFTER, HeaderValue::from_static("1")),
            401 => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            _ => None,
        };
        response
    }

    fn problem_json(&self, row: &Row) -> serde_json::Value {
        serde_json::json!({ "status": row.status, "code": row.name, "detail": self.detail })
    }

    fn problem(&self, row: &Row) -> Response {
        let status = StatusCode::from_u16(row.status).expect("the table holds valid statuses");
        let mut response = json(&self.problem_json(row));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        response
    }

    fn grpc(&self, row: &Row) -> Response {
        let message =
            format!("{}: {}", row.name, utf8_percent_encode(&self.detail, GRPC_MESSAGE_ESCAPES));
        let mut response = Response::default();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert("grpc-status", row.grpc_status.into());
        headers.insert("grpc-message", message.try_into().expect("the message is escaped"));
        response
    }
}
