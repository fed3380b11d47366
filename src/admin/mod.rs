//! The admin port: metrics, health and status. Nothing here changes anything.

use std::sync::Arc;

use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, StatusCode};
use serde_json::Value;

use crate::http::{
    Accepting, Client, Code, HalfClose, Handler, Port, Refusal, Request, Response, Server, Workers,
    json,
};
use crate::metrics;

const PAGE: &str = include_str!("page.html");
const PAGE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:";

/// A sidecar or a gate.
pub trait Source: Send + Sync + 'static {
    /// A JSON object.
    fn status(&self) -> Value;

    /// Sets the gauges that are worked out when they are scraped.
    fn update_metrics(&self) {}

    /// Why the application must be restarted, if it must.
    fn app_problem(&self) -> Option<String> {
        None
    }
}

/// Serves on the caller's runtime, which traffic does not use and so cannot starve.
pub fn serve(port: Port, source: Arc<impl Source>) -> Accepting {
    Code::register_metrics();
    Server::new(HalfClose::StillListening).listen(
        port,
        &Workers::here(),
        None,
        Arc::new(Admin(source)),
    )
}

struct Admin(Arc<dyn Source>);

impl Handler for Admin {
    async fn handle(&self, request: Request, _: &Client) -> Result<Response, Refusal> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let plain = |body: &str| text("text/plain; charset=utf-8", format!("{body}\n"));
        Ok(match (is_read, request.uri().path()) {
            (true, "/livez" | "/readyz") => plain("ok"),
            (true, "/app/livez") => match self.0.app_problem() {
                None => plain("ok"),
                Some(problem) => with_status(StatusCode::SERVICE_UNAVAILABLE, plain(&problem)),
            },
            (true, "/metrics") => {
                self.0.update_metrics();
                text("text/plain; version=0.0.4; charset=utf-8", metrics::render())
            }
            (true, "/status") => {
                let mut status = self.0.status();
                status["version"] = env!("CARGO_PKG_VERSION").into();
                status["refusals"] =
                    Code::ALL.iter().map(|code| (code.as_str(), code.counter().get())).collect();
                json(&status)
            }
            (true, "/") => {
                let mut page = text("text/html; charset=utf-8", PAGE.into());
                page.headers_mut()
                    .insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(PAGE_POLICY));
                page
            }
            // Not a refusal: browsers and scanners would fill that counter with noise.
            _ => with_status(
                StatusCode::NOT_FOUND,
                plain(
                    "The admin port has GET /, /status, /metrics, /livez, /readyz and /app/livez.",
                ),
            ),
        })
    }
}

fn text(content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn with_status(status: StatusCode, mut response: Response) -> Response {
    *response.status_mut() = status;
    response
}
