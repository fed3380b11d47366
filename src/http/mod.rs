//! The forwarding that the sidecar and the gate share. It knows nothing of leases.

mod alarm;
mod answer;
mod batched;
mod body;
mod caller;
pub mod client;
mod exchange;
pub mod headers;
mod http1;
mod http2;
mod link;
mod pass;
mod port;
mod refusal;
mod server;
mod stream;
pub mod tunnel;
mod upstream;
mod upstreams;
mod workers;

pub use body::{Body, BodyError, Feed, json};
pub use exchange::send;
pub use link::Link;
pub use pass::{Outcome, Pass, Unguarded};
pub use port::{Accepting, Client, Port, raise_file_limit};
pub use refusal::{Code, Refusal};
pub use server::{HalfClose, Handler, Server};
pub use stream::{Greeting, Stream};
pub use upstream::Upstream;
pub use upstreams::Upstreams;
pub use workers::Workers;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// The most that the headers or the trailers of one message may take.
const MAX_HEADER_BYTES: u32 = 128 * 1024;
/// How much one HTTP/2 stream, and all of a connection's, may send ahead of the reader.
const STREAM_WINDOW: u32 = 1024 * 1024;
const CONNECTION_WINDOW: u32 = 8 * STREAM_WINDOW;
/// For a request's headers, and so also for an idle connection. It is above the 60 s after which
/// most load balancers close theirs, so that they close first.
const HEADER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(65);
