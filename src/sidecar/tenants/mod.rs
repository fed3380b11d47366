//! Who a request is from, and which leases that tenant may use.

mod jwt;

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use self::jwt::Verifier;
use crate::config::{self, Identity, Tenant};
use crate::http::{Client, Code, Refusal};

const MAX_NAME: usize = 256;

pub struct Tenants {
    proof: Proof,
    by_identity: HashMap<String, Tenant>,
}

enum Proof {
    Jwt(Arc<Verifier>),
    Certificate,
    Header { name: HeaderName, from: Vec<IpNet> },
}

impl Tenants {
    pub fn new(config: &config::Tenants) -> anyhow::Result<Self> {
        let proof = match config.identity.clone() {
            Identity::Jwt { keys, issuer, audience, claim } => {
                Proof::Jwt(Verifier::start(keys, issuer, audience, claim)?)
            }
            Identity::ClientCertificate => Proof::Certificate,
            Identity::Header { name, from } => Proof::Header { name, from },
        };
        let pairs = config.allow.iter().flat_map(|tenant| {
            tenant.identities.iter().map(|identity| (identity.clone(), tenant.clone()))
        });
        Ok(Self { proof, by_identity: pairs.collect() })
    }

    /// Such a proof would name a forwarding member, and not its caller.
    pub fn rests_on_the_connection(&self) -> bool {
        !matches!(self.proof, Proof::Jwt(_))
    }

    /// The value for `Picket-Tenant`.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        client: &Client,
        lease: Option<usize>,
    ) -> Result<HeaderValue, Refusal> {
        let identity = match &self.proof {
            Proof::Jwt(verifier) => verifier.identity(headers).await?,
            Proof::Certificate => certificate_name(client).ok_or_else(|| {
                unauthenticated("it shows no client certificate that bears a name")
            })?,
            Proof::Header { name, from } => trusted_header(headers, name, from, client)?,
        };
        let name = match self.by_identity.get(&identity) {
            None if self.by_identity.is_empty() => &identity,
            Some(tenant) if lease.is_none_or(|lease| tenant.leases.contains(&lease)) => {
                &tenant.name
            }
            Some(_) => return Err(forbidden("Its tenant may not use this operation's lease")),
            None => return Err(forbidden("Its identity belongs to no tenant")),
        };
        // Parsers trim a header, which would make one tenant of two.
        let fits = (1..=MAX_NAME).contains(&name.len()) && name.trim() == name;
        HeaderValue::try_from(name).ok().filter(|_| fits).ok_or_else(|| {
            forbidden("Its identity cannot name a tenant, being empty, over 256 bytes, padded, or holding a control character")
        })
    }
}

fn trusted_header(
    headers: &HeaderMap,
    name: &HeaderName,
    from: &[IpNet],
    client: &Client,
) -> Result<String, Refusal> {
    if !from.iter().any(|network| network.contains(&client.address.ip())) {
        return Err(unauthenticated("it does not come from an address in tenants.header.from"));
    }
    let value = only(headers, name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
    value
        .map(str::to_owned)
        .ok_or_else(|| unauthenticated(&format!("it needs exactly one {name} header")))
}

fn only<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())
}

/// The first URI name (such as a SPIFFE id), or else DNS name, or else common name.
fn certificate_name(client: &Client) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(client.certificate.as_ref()?).ok()?;
    let alternative = certificate.subject_alternative_name().ok()?;
    let names = alternative.iter().flat_map(|names| &names.value.general_names);
    let uri = names
        .clone()
        .find_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None });
    let dns = || {
        names
            .clone()
            .find_map(|name| if let GeneralName::DNSName(dns) = name { Some(*dns) } else { None })
    };
    let common = || certificate.subject().iter_common_name().next()?.as_str().ok();
    uri.or_else(dns).or_else(common).map(str::to_owned)
}

fn unauthenticated(cause: &str) -> Refusal {
    Code::Unauthenticated
        .because(format!("The request is not authenticated: {cause}. Nothing ran."))
}

fn forbidden(cause: &str) -> Refusal {
    Code::Forbidden
        .because(format!("The caller is not allowed. {cause}; see tenants.allow. Nothing ran."))
}
