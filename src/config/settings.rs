//! The settings that the running program uses: checked, with defaults filled in and paths absolute.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;

use super::{Origin, Reference, Route};

#[derive(Clone, Debug)]
pub struct Config {
    pub service: String,
    pub member: String,
    pub state_dir: PathBuf,
    /// Threads that carry traffic. `None` follows the CPUs that the process may use.
    pub threads: Option<usize>,
    pub app: Option<App>,
    pub store: StoreConfig,
    pub listen: Listen,
    pub leases: Vec<LeaseConfig>,
    pub resources: Vec<Resource>,
    /// Only those that picket routes: they have an `input.route`.
    pub operations: Vec<Operation>,
    pub tenants: Option<Tenants>,
}

#[derive(Clone, Debug)]
pub struct App {
    pub url: Origin,
    /// A path on `url`.
    pub health: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub server_name: Option<String>,
}

/// Text that may hold a password, and so is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// Read again at each login, so that a rotated password is picked up.
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct StoreConfig {
    pub url: StoreUrl,
    pub ttl: Duration,
    pub renew: Duration,
    pub renew_within: Duration,
    pub fence_offset: u64,
    pub login: Login,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug)]
pub enum StoreUrl {
    Sqlite(PathBuf),
    Kubernetes {
        namespace: Option<String>,
    },
    /// `https` is set where `store.tls` is.
    Etcd(Vec<Origin>),
    Postgres(Secret),
}

/// An address that is `None` was not named in the config.
#[derive(Clone, Debug, Default)]
pub struct Listen {
    pub inbound: Option<SocketAddr>,
    pub outbound: Option<SocketAddr>,
    pub api: Option<SocketAddr>,
    pub admin: Option<SocketAddr>,
    /// `HOST:PORT`.
    pub advertise: Option<String>,
    /// For `inbound` and for a gate's port. With `ca_file`, clients must show a certificate.
    pub tls: Option<Tls>,
}

impl Listen {
    pub fn inbound(&self) -> SocketAddr {
        self.inbound.unwrap_or(([0, 0, 0, 0], 7410).into())
    }

    pub fn outbound(&self) -> SocketAddr {
        self.outbound.unwrap_or(([127, 0, 0, 1], 7411).into())
    }

    pub fn api(&self) -> SocketAddr {
        self.api.unwrap_or(([127, 0, 0, 1], 7412).into())
    }

    pub fn admin(&self) -> SocketAddr {
        self.admin.unwrap_or(([0, 0, 0, 0], 7413).into())
    }
}

#[derive(Clone, Debug)]
pub struct LeaseConfig {
    pub name: String,
    pub shards: u32,
    pub pin: Pin,
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    Context,
    Process,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub operation: Duration,
    pub cleanup: Duration,
    pub effects: u32,
}

impl Default for Budget {
    fn default() -> Self {
        Self { operation: Duration::from_secs(30), cleanup: Duration::from_secs(10), effects: 64 }
    }
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub name: String,
    pub url: ResourceUrl,
    pub via: Option<Origin>,
    pub listen: Option<SocketAddr>,
    /// An index into [`Config::leases`].
    pub lease: usize,
    /// A prefix of the whole path, the `url`'s own prefix included.
    pub route: Option<Route>,
    pub key: Option<Key>,
    pub fence: Enforcer,
    /// Whole paths that only read, in spite of their method.
    pub reads: Vec<Route>,
    /// Whole paths on which a template works. `None` is every write.
    pub writes: Option<Vec<Route>>,
    pub max_request_time: Duration,
    pub effects: EffectLimits,
    pub login: Login,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug)]
pub enum ResourceUrl {
    /// `prefix` has literal segments only, and none for a whole origin.
    Http {
        origin: Origin,
        prefix: Route,
    },
    Tcp(Origin),
    Postgres(Secret),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Enforcer {
    Gate,
    Sql,
    Resource,
    /// Values in which `{fence}` and `{shard}` are filled in.
    Template {
        query: Vec<(String, String)>,
        headers: Vec<(HeaderName, String)>,
    },
    None,
}

/// What a gate keeps of `Picket-Effect` writes.
#[derive(Clone, Copy, Debug)]
pub struct EffectLimits {
    pub keep: Duration,
    pub max_answer_bytes: u64,
    pub max_disk_bytes: u64,
}

impl Default for EffectLimits {
    fn default() -> Self {
        Self {
            keep: Duration::from_secs(24 * 3600),
            max_answer_bytes: 1 << 20,
            max_disk_bytes: 1 << 30,
        }
    }
}

/// Where a request's key is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    /// Each component lists the fields that may hold it: one for each admitted schema that
    /// spells it differently, with aliases resolved.
    pub components: Vec<Vec<Reference>>,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub name: String,
    pub route: Route,
    pub owner: Option<Owner>,
    pub concurrency: Concurrency,
    /// It requires `ordering`.
    pub is_ordered: bool,
}

#[derive(Clone, Debug)]
pub struct Owner {
    /// An index into [`Config::leases`].
    pub lease: usize,
    /// `None` is a leader task.
    pub key: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concurrency {
    PerKey,
    AtMost(u32),
    Unbounded,
}

#[derive(Clone, Debug)]
pub struct Tenants {
    pub identity: Identity,
    /// Empty where every authenticated identity is a tenant of its own name, with every lease.
    pub allow: Vec<Tenant>,
}

#[derive(Clone, Debug)]
pub enum Identity {
    Jwt {
        keys: JwtKeys,
        issuer: String,
        audience: String,
        claim: String,
    },
    /// The first URI name, DNS name or common name of the client's certificate.
    ClientCertificate,
    /// A header that is believed only on connections from these networks.
    Header {
        name: HeaderName,
        from: Vec<IpNet>,
    },
}

#[derive(Clone, Debug)]
pub enum JwtKeys {
    /// A JWKS document, or a public key in PEM.
    File(PathBuf),
    Url {
        origin: Origin,
        path: String,
        tls: Option<Tls>,
    },
}

#[derive(Clone, Debug)]
pub struct Tenant {
    pub name: String,
    pub identities: Vec<String>,
    /// Indexes into [`Config::leases`].
    pub leases: Vec<usize>,
}
