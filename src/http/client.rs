//! Picket's own calls, such as those to the local API.

use super::{Request, Response, Unguarded, Upstream};
use crate::config::Origin;

/// One call, on a connection of its own.
pub async fn send(origin: &Origin, request: Request) -> anyhow::Result<Response> {
    Ok(Upstream::new(origin.clone(), None)?.forward(request, Unguarded).await?)
}
