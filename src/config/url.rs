//! The URLs of the config. No message repeats one, since it may hold a password.

use std::path::Path;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

use super::{Origin, ResourceUrl, Route, Secret, StoreUrl};

/// An `http://` or `https://` URL.
pub struct HttpUrl {
    pub origin: Origin,
    /// With the query, if there is one.
    pub path: String,
}

impl FromStr for HttpUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "this is not an HTTP URL; write it as in `http://ledger:9000`";
        let uri: Uri = text.parse().map_err(|_| FORM)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(FORM.into());
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self {
            origin: origin(scheme == "https", authority)?,
            path: uri.path().to_owned() + &query,
        })
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let HttpUrl { origin, path } = text.parse()?;
        (path == "/")
            .then_some(origin)
            .ok_or("this URL names a server only; remove the path".into())
    }
}

fn origin(https: bool, authority: &Authority) -> Result<Origin, String> {
    if authority.as_str().contains('@') {
        return Err("a login has no place in this URL; remove all before the `@`".into());
    }
    let has_port = authority.as_str().len() > authority.host().len();
    if authority.host().is_empty() || (has_port && authority.port_u16().is_none()) {
        return Err("this is no host and port; write `HOST:PORT`, with a port up to 65535".into());
    }
    if authority.host().contains(['$', '*', '(', ',']) {
        return Err("this is no host name; name one host, or set the value by a variable".into());
    }
    Ok(Origin::new(https, authority))
}

/// `HOST:PORT`, where the port may be left out only if there is a default.
pub fn host_and_port(text: &str, default_port: Option<u16>) -> Result<Origin, String> {
    const FORM: &str = "this is no host and port; write `HOST:PORT`";
    let authority: Authority = text.trim_end_matches('/').parse().map_err(|_| FORM)?;
    let origin = origin(false, &authority)?;
    Ok(Origin { port: authority.port_u16().or(default_port).ok_or(FORM)?, ..origin })
}

fn postgres(text: &str) -> Result<Secret, String> {
    let help =
        "write `postgres://USER@HOST:PORT/DATABASE`, with special characters percent-encoded";
    // The TLS options are left for the connection to judge.
    let (address, _options) = text.split_once('?').unwrap_or((text, ""));
    match address.parse::<tokio_postgres::Config>() {
        Ok(_) => Ok(Secret(text.into())),
        Err(_) => Err(format!("this is not a PostgreSQL URL; {help}")),
    }
}

impl FromStr for ResourceUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => postgres(text).map(Self::Postgres),
            Some(("tcp", address)) => host_and_port(address, None).map(Self::Tcp),
            _ => {
                let HttpUrl { origin, path } = text.parse()?;
                let prefix: Route = path.parse()?;
                if prefix.parameters().next().is_some() {
                    return Err("a URL has no parameters; move them to `route`".into());
                }
                Ok(Self::Http { origin, prefix })
            }
        }
    }
}

pub fn store(text: &str, folder: &Path, https: bool) -> Result<StoreUrl, String> {
    let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    match scheme {
        "sqlite" if rest.is_empty() || rest.contains(":memory:") || rest.contains('?') => {
            Err("members must share the store's file; write `sqlite:PATH`".into())
        }
        "sqlite" => Ok(StoreUrl::Sqlite(folder.join(rest))),
        "kubernetes" => {
            let namespace = rest.trim_end_matches('/');
            if !namespace.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
                return Err("this is no namespace; write `kubernetes://NAMESPACE`".into());
            }
            Ok(StoreUrl::Kubernetes {
                namespace: (!namespace.is_empty()).then(|| namespace.into()),
            })
        }
        "etcd" if rest.contains('@') => {
            Err("a login has no place in this URL; use `user` and `password_file`".into())
        }
        "etcd" => (rest.split(','))
            .map(|host| Ok(Origin { https, ..host_and_port(host.trim(), Some(2379))? }))
            .collect::<Result<_, _>>()
            .map(StoreUrl::Etcd),
        "postgres" | "postgresql" => postgres(text).map(StoreUrl::Postgres),
        _ => Err("picket knows no such store; write `sqlite:PATH`, `kubernetes`, \
                  `kubernetes://NAMESPACE`, `etcd://HOST:PORT` or `postgres://…`"
            .into()),
    }
}
