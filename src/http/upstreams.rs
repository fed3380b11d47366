//! Servers that are not known in advance: other members, and whatever the application calls.

use std::sync::Arc;

use dashmap::DashMap;

use super::{Code, Refusal, Upstream};
use crate::config::{Origin, Tls};

/// Past this many, all are forgotten. That costs only their idle connections.
const REMEMBERED: usize = 1024;

pub struct Upstreams {
    tls: Option<Tls>,
    known: DashMap<Origin, Arc<Upstream>>,
}

impl Upstreams {
    pub fn new(tls: Option<Tls>) -> Self {
        Self { tls, known: DashMap::new() }
    }

    pub fn get(&self, origin: &Origin) -> Result<Arc<Upstream>, Refusal> {
        if let Some(upstream) = self.known.get(origin) {
            return Ok(upstream.clone());
        }
        if self.known.len() >= REMEMBERED {
            self.known.clear();
        }
        let upstream = Upstream::new(origin.clone(), self.tls.as_ref()).map_err(|error| {
            Code::Unreachable
                .because(format!("Cannot set up TLS to {origin}: {error:#}. Nothing was sent."))
        })?;
        Ok(self.known.entry(origin.clone()).or_insert(Arc::new(upstream)).clone())
    }
}
