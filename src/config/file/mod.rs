//! The file as it is written. Each doc comment here is also that key's description in the schema.

mod operations;
mod values;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, de};

pub use operations::*;
pub use values::*;

use super::url::HttpUrl;
use super::{Origin, Reference, ResourceUrl, Route};

/// Declares mappings of the file. A key that is missing is noticed later, with better help.
macro_rules! mappings {
    ($($(#[$attribute:meta])* pub struct $name:ident $fields:tt)*) => {$(
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, remote = "Self")]
        #[schemars(!remote)]
        $(#[$attribute])*
        pub struct $name $fields

        // Left to itself, serde would also fill the fields from a list, by position.
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Mapping;

                impl<'de> de::Visitor<'de> for Mapping {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str("a mapping of keys")
                    }

                    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<$name, A::Error> {
                        $name::deserialize(de::value::MapAccessDeserializer::new(map))
                    }
                }

                deserializer.deserialize_map(Mapping)
            }
        }
    )*};
}

/// Declares choices between words.
macro_rules! words {
    ($($words:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        $words
    )*};
}

use {mappings, words};

pub type Fields = List<Parsed<Reference>>;

mappings! {
    /// The config of picket. Variables such as PICKET_STORE__URL override it.
    #[schemars(title = "picket", extend("patternProperties" = { "^x-": {} }))]
    pub struct File {
        /// Names this service's records in the store. Required.
        pub service: Option<String>,
        /// A label for this sidecar. Default: the host name.
        pub member: Option<String>,
        /// One folder for each pod or gate, which outlives a restart of picket alone. Default:
        /// /var/run/picket in a pod, and .picket/MEMBER beside the config elsewhere.
        pub state_dir: Option<PathBuf>,
        /// Threads that carry traffic. Default: follows the CPUs that the process may use.
        pub threads: Option<usize>,
        /// Other services' configs. Their operations are named SERVICE.OPERATION.
        pub include: Option<List<PathBuf>>,
        /// The application beside this sidecar.
        pub app: Option<App>,
        /// Where leases are kept: a URL, or a mapping with one.
        #[schemars(with = "Option<WordOr<String, Store>>")]
        pub store: Store,
        /// The sidecar's own ports.
        pub listen: Listen,
        /// What members contend for, by name.
        pub leases: Named<Lease>,
        /// What only a lease's holder may write to, by name.
        pub resources: Named<Resource>,
        /// Topics and outboxes, by name.
        pub channels: Named<Channel>,
        /// The application's handlers, by name.
        pub operations: Named<Operation>,
        /// Authenticates each guarded request and maps it to a tenant.
        pub tenants: Option<Tenants>,
    }

    pub struct App {
        /// Where the application listens, as in http://127.0.0.1:8080.
        pub url: Option<Parsed<Origin>>,
        /// A path on `url`. A member whose application fails it holds nothing.
        pub health: Option<String>,
    }

    pub struct Store {
        /// sqlite:PATH, kubernetes, kubernetes://NAMESPACE, etcd://HOST:PORT,… or postgres://….
        /// Default: kubernetes in a pod, and sqlite:picket.db elsewhere.
        pub url: Option<String>,
        /// The silence after which others may take over. Default: 8s.
        pub ttl: Option<Parsed<Time>>,
        /// The time between renewals. Default: a quarter of `ttl`.
        pub renew: Option<Parsed<Time>>,
        /// A renewal that is unconfirmed for this long revokes. Default: half of `ttl`.
        pub renew_within: Option<Parsed<Time>>,
        /// Added to the store's versions, after a restore or a move to a new store. Default: 0.
        pub fence_offset: Option<u64>,
        /// The user, for etcd or PostgreSQL.
        pub user: Option<String>,
        /// The password. Set it by PICKET_STORE__PASSWORD, or use `password_file`.
        pub password: Option<String>,
        /// A file that holds the password, read again at each login.
        pub password_file: Option<PathBuf>,
        /// TLS to etcd or PostgreSQL.
        pub tls: Option<Tls>,
    }

    pub struct Tls {
        /// The authorities to trust, in PEM. Under `listen`, clients must then show a certificate.
        pub ca_file: Option<PathBuf>,
        /// This side's certificate chain, in PEM.
        pub cert_file: Option<PathBuf>,
        /// This side's private key, in PEM.
        pub key_file: Option<PathBuf>,
        /// The name that the server's certificate must bear. Default: its host.
        pub server_name: Option<String>,
    }

    pub struct Listen {
        /// For callers and other members, where there is an `app.url`. Default: 0.0.0.0:7410.
        pub inbound: Option<Parsed<Address>>,
        /// For the application's requests; loopback only. Default: 127.0.0.1:7411.
        pub outbound: Option<Parsed<Address>>,
        /// For the application's explicit calls; loopback only. Default: 127.0.0.1:7412.
        pub api: Option<Parsed<Address>>,
        /// For metrics, health and status. Default: 0.0.0.0:7413.
        pub admin: Option<Parsed<Address>>,
        /// The HOST:PORT at which other members reach `inbound`. Default: worked out.
        pub advertise: Option<String>,
        /// TLS on `inbound` and on a gate's port.
        pub tls: Option<Tls>,
    }

    pub struct Lease {
        /// How many parts the keys are spread over, up to 65536. Default: 1, plain leadership.
        pub shards: Option<u64>,
        /// The unit of work. Default: context where an operation uses the lease, or else process.
        pub pin: Option<Pin>,
        /// What one invocation may use.
        pub budget: Option<Budget>,
    }

    pub struct Budget {
        /// The longest that an invocation may run. Default: 30s.
        pub operation: Option<Parsed<Time>>,
        /// How long a handoff waits for live work. Default: 10s.
        pub cleanup: Option<Parsed<Time>>,
        /// The most writes that an invocation may send. Default: 64.
        pub effects: Option<u64>,
    }

    pub struct Resource {
        /// http://, https://, tcp:// or postgres://. Requests to this origin and path prefix are
        /// protected. Required.
        pub url: Option<Parsed<ResourceUrl>>,
        /// Send the requests here instead, with their Host unchanged.
        pub via: Option<Parsed<Origin>>,
        /// A loopback address that leads to this resource.
        pub listen: Option<Parsed<Address>>,
        /// The lease that a writer must hold. Required.
        pub lease: Option<String>,
        /// A prefix of the path that names its parameters, as in /accounts/{account}.
        pub route: Option<Parsed<Route>>,
        /// Where a request's key is. Required for HTTP where the lease has several shards.
        pub key: Option<Fields>,
        /// Who enforces the fence: a word, or a template in the resource's spelling. Required.
        pub fence: Option<WordOr<Enforcer, Template>>,
        /// Routes that only read in spite of their method, as in POST /_search.
        pub reads: Option<List<Parsed<Route>>>,
        /// The routes on which a template works. Other writes are refused. Default: all.
        pub writes: Option<List<Parsed<Route>>>,
        /// The longest that the resource works on a request whose sender has gone. Default: 30s.
        pub max_request_time: Option<Parsed<Time>>,
        /// What the gate keeps of writes that carry Picket-Effect.
        pub effects: Option<Effects>,
        /// The user, for PostgreSQL.
        pub user: Option<String>,
        /// The password. Set it by a variable, or use `password_file`.
        pub password: Option<String>,
        /// A file that holds the password, read again at each login.
        pub password_file: Option<PathBuf>,
        /// TLS to the resource.
        pub tls: Option<Tls>,
    }

    pub struct Template {
        /// Query parameters to set. {fence} and {shard} are filled in.
        pub query: Named<String>,
        /// Headers to set. {fence} and {shard} are filled in.
        pub headers: Named<String>,
        /// The same as the resource's `writes`.
        pub writes: Option<List<Parsed<Route>>>,
    }

    pub struct Effects {
        /// How long an effect's id is remembered. Default: 24h.
        pub keep: Option<Parsed<Time>>,
        /// The largest answer that is kept for replay. Default: 1MiB.
        #[schemars(extend("type" = ["string", "integer"]))]
        pub max_answer: Option<Parsed<Size>>,
        /// The most disk that the records may take. Default: 1GiB.
        #[schemars(extend("type" = ["string", "integer"]))]
        pub max_disk: Option<Parsed<Size>>,
    }

    pub struct Tenants {
        /// Identify callers by a bearer token.
        pub jwt: Option<Jwt>,
        /// Identify callers by their certificate. Needs `listen.tls.ca_file`.
        pub client_certificate: Option<bool>,
        /// Identify callers by a header that a trusted ingress sets.
        pub header: Option<TrustedHeader>,
        /// The tenants, by name. Default: each identity is its own tenant, with every lease.
        pub allow: Option<Named<Tenant>>,
    }

    pub struct Jwt {
        /// A JWKS document, or a public key in PEM.
        pub keys_file: Option<PathBuf>,
        /// Where to fetch a JWKS document.
        pub jwks_url: Option<Parsed<HttpUrl>>,
        /// The `iss` that a token must have. Required.
        pub issuer: Option<String>,
        /// The `aud` that a token must have. Required.
        pub audience: Option<String>,
        /// The claim that holds the identity. Default: sub.
        pub claim: Option<String>,
        /// TLS to `jwks_url`.
        pub tls: Option<Tls>,
    }

    pub struct TrustedHeader {
        /// The header that holds the identity. Required.
        pub name: Option<String>,
        /// The networks, as in 10.0.0.0/8, whose connections may set it. Required.
        pub from: Option<List<String>>,
    }

    pub struct Tenant {
        /// The identities that act as this tenant. Default: the tenant's name.
        pub identities: Option<List<String>>,
        /// The leases that it may use. Default: all.
        pub leases: Option<List<String>>,
    }
}

words! {
    pub enum Pin {
        /// Each invocation is pinned to a fence, by the context that the application passes on.
        Context,
        /// The whole process is pinned to one fence.
        Process,
    }

    pub enum Enforcer {
        /// `picket gate`, in front of the resource.
        Gate,
        /// PostgreSQL, inside the application's own transaction.
        Sql,
        /// The resource itself, which reads Picket-Fence and Picket-Shard.
        Resource,
        /// Nobody. Traffic is blocked without the lease, but a delayed write can still land.
        None,
    }
}
