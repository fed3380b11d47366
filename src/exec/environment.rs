//! The variables that send a command's traffic through the sidecar, and tell it its fence.

use std::net::IpAddr;

use ipnet::IpNet;

use super::hold::Grant;
use crate::config::{Config, Origin, ResourceUrl, is_loopback};

/// `inherited` looks up a variable that the user has set.
pub fn for_tenure(
    config: &Config,
    grant: &Grant,
    inherited: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, String)> {
    let inherited = |name: &str| inherited(name).filter(|value| !value.is_empty());
    let protected: Vec<&Origin> = (config.resources.iter())
        .filter_map(|resource| match &resource.url {
            ResourceUrl::Http { origin, .. } => Some(origin),
            ResourceUrl::Tcp(_) | ResourceUrl::Postgres(_) => None,
        })
        .collect();
    let proxy = format!("http://{}", grant.proxy);
    let exceptions = [inherited("no_proxy"), inherited("NO_PROXY"), inherited("no_grpc_proxy")];
    let exceptions = harmless_exceptions(exceptions.iter().flatten(), &protected);
    let fence_settings = format!("-c picket.shard={} -c picket.fence={}", grant.shard, grant.fence);
    let pg_options: Vec<_> = inherited("PGOPTIONS").into_iter().chain([fence_settings]).collect();

    let mut variables = vec![
        ("PICKET_FENCE", grant.fence.to_string()),
        ("PICKET_SHARD", grant.shard.clone()),
        ("PGOPTIONS", pg_options.join(" ")),
        ("http_proxy", proxy.clone()),
        ("HTTP_PROXY", proxy.clone()),
        ("no_proxy", exceptions.clone()),
        ("NO_PROXY", exceptions.clone()),
        // The C core of gRPC prefers these two to all the others.
        ("grpc_proxy", proxy.clone()),
        ("no_grpc_proxy", exceptions),
        ("NODE_USE_ENV_PROXY", "1".into()),
    ];
    // Other gRPC clients read these even for plain HTTP. A proxy of the user's own may be the only way
    // to the internet, so it stays unless it would lead round the sidecar to a TLS resource.
    let has_own = inherited("https_proxy").or(inherited("HTTPS_PROXY")).is_some();
    if !has_own || protected.iter().any(|origin| origin.https) {
        variables.extend([("https_proxy", proxy.clone()), ("HTTPS_PROXY", proxy)]);
    }
    variables
}

/// The entries of `NO_PROXY` lists that no client could take to cover a protected host.
fn harmless_exceptions<'a>(
    lists: impl Iterator<Item = &'a String>,
    protected: &[&Origin],
) -> String {
    let entries = lists.flat_map(|list| list.split([',', ' '])).filter(|entry| !entry.is_empty());
    let harmless = entries.filter(|entry| !protected.iter().any(|to| may_cover(entry, &to.host)));
    Vec::from_iter(harmless.collect::<indexmap::IndexSet<_>>()).join(",")
}

/// Clients differ on ports, dots and wildcards, so this takes the widest reading.
fn may_cover(entry: &str, host: &str) -> bool {
    let entry = entry.to_ascii_lowercase();
    let host = host.trim_end_matches('.');
    let spellings = match is_loopback(host) {
        true => vec![host, "localhost", "127.0.0.1", "::1"],
        false => vec![host],
    };
    let without_port = entry.rsplit_once(':').map_or(&*entry, |(name, _)| name);
    [&*entry, without_port].into_iter().any(|pattern| {
        let pattern = pattern.trim_matches(['[', ']', '.']);
        spellings.iter().any(|host| match (pattern.parse::<IpNet>(), pattern.split_once('*')) {
            (Ok(network), _) => host.parse().is_ok_and(|ip: IpAddr| network.contains(&ip)),
            (_, Some((start, end))) => {
                host.starts_with(start) && host.ends_with(end.trim_matches(['.', '*']))
            }
            _ => host.ends_with(pattern),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::may_cover;

    #[test]
    fn every_spelling_that_could_skip_the_proxy_is_found() {
        for (entry, host) in [
            ("*", "ledger"),
            ("LEDGER", "ledger"),
            ("ledger:9000", "ledger"),
            (".svc", "ledger.prod.svc."),
            ("*.prod.svc", "ledger.prod.svc"),
            ("10.0.0.0/8", "10.1.2.3"),
            ("10.1.*", "10.1.2.3"),
            ("localhost", "127.0.0.1"),
            ("127.0.0.0/8", "localhost"),
            ("[fd00::1]:80", "fd00::1"),
            ("fd00::/8", "fd00::1"),
        ] {
            assert!(may_cover(entry, host), "{entry} covers {host}");
        }
    }

    #[test]
    fn entries_for_other_hosts_are_kept() {
        for entry in ["example.com", "localhost", "::1", "10.0.0.0/8", "*.corp", "other:80"] {
            assert!(!may_cover(entry, "ledger.prod.svc"), "{entry}");
        }
    }
}
