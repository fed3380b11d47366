//! Where an HTTP server is.

use std::net::{IpAddr, SocketAddr};

/// The scheme, host and port of an HTTP server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub https: bool,
    /// Lower case, with no brackets. A trailing dot is kept, since it matters to the resolver.
    pub host: String,
    pub port: u16,
}

impl std::fmt::Display for Origin {
    /// `HOST:PORT`, as in a `Host` header.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Origin {
    pub fn new(https: bool, authority: &http::uri::Authority) -> Self {
        Self {
            https,
            host: authority.host().trim_matches(['[', ']']).to_ascii_lowercase(),
            port: authority.port_u16().unwrap_or(if https { 443 } else { 80 }),
        }
    }
}

impl From<SocketAddr> for Origin {
    fn from(address: SocketAddr) -> Self {
        Self { https: false, host: address.ip().to_string(), port: address.port() }
    }
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
