//! How callers are identified, and which tenant each is.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use super::links;
use crate::config::declare::safe_name;
use crate::config::file::{self, Parsed};
use crate::config::{Checked, Identity, JwtKeys, Place, Tenant, Tenants};

pub fn tenants(file: &file::File, folder: &Path, place: &Place) -> Checked<Option<Tenants>> {
    let Some(tenants) = &file.tenants else { return Ok(None) };
    let identity = match (&tenants.jwt, tenants.client_certificate == Some(true), &tenants.header) {
        (Some(it), false, None) => jwt(it, folder, &place.at("jwt"))?,
        (None, false, Some(it)) => header(it, &place.at("header"))?,
        (None, true, None) => {
            place.at("client_certificate").ensure(
                file.listen.tls.as_ref().is_some_and(|tls| tls.ca_file.is_some()),
                "picket has no authority to check certificates against",
                "set `listen.tls.ca_file`",
            )?;
            Identity::ClientCertificate
        }
        _ => {
            let help = "give one of `jwt`, `client_certificate: true` and `header`";
            return Err(place.error("callers are identified in exactly one way", help));
        }
    };

    let place = place.at("allow");
    // An empty list reads as "nobody", and would mean "everybody".
    let (_, written) = place.node();
    place.ensure(
        tenants.allow.as_ref().map_or(!written, |allow| !allow.is_empty()),
        "`allow` lists no tenant",
        "list one, or remove `allow` to make every identity a tenant",
    )?;
    let mut allow = Vec::new();
    let mut owners = HashMap::new();
    for (name, declared) in tenants.allow.iter().flat_map(|allow| allow.iter()) {
        let place = place.member(name);
        let identities = declared.identities.as_ref().map_or(vec![name.clone()], |it| it.to_vec());
        for identity in &identities {
            if let Some(other) =
                owners.insert(identity.clone(), name).filter(|other| *other != name)
            {
                let message = format!("`{identity}` already acts as the tenant `{other}`");
                return Err(place.at("identities").error(message, "list it under one tenant"));
            }
        }
        let leases = match &declared.leases {
            None => (0..file.leases.len()).collect(),
            Some(names) => (names.iter())
                .map(|name| file.leases.find("lease", name, &place.at("leases")))
                .collect::<Checked<_>>()?,
        };
        allow.push(Tenant { name: safe_name(name, &place)?, identities, leases });
    }
    Ok(Some(Tenants { identity, allow }))
}

fn jwt(jwt: &file::Jwt, folder: &Path, place: &Place) -> Checked<Identity> {
    let https = jwt.jwks_url.as_ref().is_some_and(|url| url.0.origin.https);
    place.forbid(
        &[("tls", jwt.tls.is_some() && !https)],
        "applies only to an `https://` `jwks_url`",
    )?;
    let keys = match (&jwt.keys_file, &jwt.jwks_url) {
        (Some(path), None) => JwtKeys::File(folder.join(path)),
        (None, Some(Parsed(url))) => JwtKeys::Url {
            origin: url.origin.clone(),
            path: url.path.clone(),
            tls: links::tls(&jwt.tls, folder, place)?,
        },
        _ => {
            let help = "give one of `keys_file` and `jwks_url`";
            return Err(place.error("tokens are checked against exactly one source of keys", help));
        }
    };
    Ok(Identity::Jwt {
        keys,
        issuer: place.need(&jwt.issuer, "issuer", "https://login.example.com")?.clone(),
        audience: place.need(&jwt.audience, "audience", "accounts")?.clone(),
        claim: jwt.claim.clone().unwrap_or_else(|| "sub".into()),
    })
}

fn header(header: &file::TrustedHeader, place: &Place) -> Checked<Identity> {
    let name = place.need(&header.name, "name", "X-Tenant")?.parse().map_err(|_| {
        place.at("name").error("this is not a header's name", "write it as in `X-Tenant`")
    })?;
    let from = place.need(&header.from, "from", "[10.0.0.0/8]")?;
    let (place, help) = (place.at("from"), "name the ingress's network, as in `10.0.0.0/8`");
    place.ensure(!from.is_empty(), "no connection could set the header", help)?;
    let network = |text: &String| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| place.error(format!("`{text}` is not a network"), help))
    };
    Ok(Identity::Header { name, from: from.iter().map(network).collect::<Checked<_>>()? })
}
