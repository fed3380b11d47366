//! The local API: what an application, `picket exec` and the other commands ask of the sidecar.

mod hold;
mod invocations;

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderValue, Method};
use http_body::Frame;
use serde_json::{Value, json};

use super::work::Rejoiner;
use super::{Member, status};
use crate::clock::Moment;
use crate::http::{self as web, Body, Client, Code, Feed, Handler, Refusal, Request, Response};

pub struct Api {
    pub member: Arc<Member>,
    pub outbound: SocketAddr,
}

impl Handler for Api {
    async fn handle(&self, request: Request, client: &Client) -> Result<Response, Refusal> {
        // Any web page can make a browser on this host call a loopback port.
        if request.headers().contains_key(ORIGIN) {
            return Err(Code::Forbidden.because("The local API takes no calls from web pages."));
        }
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let segments: Vec<_> = uri.path().trim_matches('/').split('/').collect();
        match (method, segments.as_slice()) {
            (Method::POST, ["v1", "invocations"]) => return self.invoke(request, client).await,
            (Method::GET, ["v1", "context"]) => return self.describe_context(&request),
            (Method::GET, ["v1", "events"]) => return Ok(self.events()),
            (Method::POST, ["v1", "leases", name, "hold"]) => {
                return self.hold(name, uri.query()).await;
            }
            (Method::POST, ["v1", "leases", name, "release"]) => {
                self.member.contention.release(self.lease(name)?).await
            }
            (Method::POST, ["v1", "drain"]) => self.member.contention.drain().await,
            (Method::POST, ["v1", "drain", "follow"]) => {
                self.member.contention.follow_drain().await
            }
            (Method::POST, ["v1", "rejoin"]) => {
                let by = rejoiner(uri.query())?;
                for process in self.member.processes() {
                    process.rejoin(by).await?;
                }
            }
            _ => {
                return Err(Code::NotFound.because(
                    "The local API has POST /v1/invocations, GET /v1/context, GET /v1/events, POST /v1/leases/NAME/release, \
                     POST /v1/rejoin, POST /v1/drain and POST /v1/drain/follow.",
                ));
            }
        }
        Ok(web::json(&json!({ "done": true })))
    }
}

impl Api {
    fn lease(&self, name: &str) -> Result<usize, Refusal> {
        let names = self.member.config.leases.iter().map(|lease| lease.name.as_str());
        names.clone().position(|it| it == name).ok_or_else(|| {
            Code::NotFound.because(format!(
                "This sidecar has no lease {name:?}. It has: {}.",
                names.collect::<Vec<_>>().join(", ")
            ))
        })
    }

    /// Begins with a gain for each shard that is held, so that a listener needs no other call.
    fn events(&self) -> Response {
        let (lines, response) = Lines::open();
        let ownership = self.member.ownership.clone();
        let mut events = ownership.subscribe();
        tokio::spawn(async move {
            for event in status::holdings(&ownership) {
                lines.send(&status::event(&ownership, &event)).await;
            }
            // A listener that falls behind is cut, so that it never misses a loss unawares.
            while let Some(Ok(event)) = lines.while_open(events.recv()).await {
                lines.send(&status::event(&ownership, &event)).await;
            }
        });
        response
    }
}

/// A query that is not understood is refused, since a plain rejoin checks less.
fn rejoiner(query: Option<&str>) -> Result<Rejoiner, Refusal> {
    let Some(query) = query else { return Ok(Rejoiner::Application) };
    let nanos = query.strip_prefix("started_ns=").and_then(|it| it.parse().ok());
    let started = nanos.map(|nanos| Moment { nanos }).filter(|it| *it <= Moment::now());
    started.map(|started| Rejoiner::Hook { started }).ok_or(Code::BadRequest.because(
        "A rejoin takes only `started_ns`: when the process started, in nanoseconds of CLOCK_BOOTTIME.",
    ))
}

/// An answer that is a stream of JSON lines.
struct Lines(Feed);

impl Lines {
    fn open() -> (Self, Response) {
        let (feed, body) = Body::fed(bytes::Bytes::new());
        let mut response = Response::new(body);
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
        (Self(feed), response)
    }

    /// A client that has gone is noticed by [`Lines::while_open`].
    async fn send(&self, line: &Value) {
        let _ = self.0.send(Some(Frame::data(format!("{line}\n").into()))).await;
    }

    async fn while_open<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            value = wait => Some(value),
            () = self.0.closed() => None,
        }
    }

    async fn until_closed(&self) {
        self.0.closed().await;
    }
}
