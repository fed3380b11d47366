//! Writing the fence on a request, in picket's spelling and in the resource's own.

use http::header::UPGRADE;
use http::{HeaderValue, Uri};

use super::permit::Permit;
use crate::config::{Enforcer, Resource};
use crate::http::{Code, Refusal, Request, headers};
use crate::request;

/// A resource's own versioning works only on the writes that `writes` lists, and not in a tunnel.
pub fn check_fenceable(resource: &Resource, request: &Request) -> Result<(), Refusal> {
    let unlisted =
        resource.writes.as_ref().is_some_and(|writes| !request::is_listed(writes, request));
    let tunnel = matches!(resource.fence, Enforcer::Template { .. })
        && request.headers().contains_key(UPGRADE);
    if unlisted || tunnel {
        return Err(Code::Unfenceable.because(format!(
            "This write could not carry a fence to `{0}`. Nothing was sent. Use a route from resources.{0}.writes, \
             list it under `reads` if it only reads, or put a gate in front of the resource.",
            resource.name
        )));
    }
    Ok(())
}

pub fn stamp(
    resource: &Resource,
    request: &mut Request,
    permit: &Permit,
    is_write: bool,
) -> Result<(), Refusal> {
    let tenure = permit.tenure();
    request.headers_mut().insert(headers::FENCE, tenure.fence_header.clone());
    request.headers_mut().insert(headers::SHARD, tenure.shard_header.clone());
    if let Some(tenant) = permit.tenant() {
        request.headers_mut().insert(headers::TENANT, tenant.clone());
    }
    let Enforcer::Template { query, headers: templates } = &resource.fence else { return Ok(()) };
    let shard = tenure.shard_header.to_str().unwrap_or_default();
    let fill = |template: &str| {
        template.replace("{fence}", &tenure.fence.to_string()).replace("{shard}", shard)
    };
    for (name, template) in templates {
        headers::remove_where(request.headers_mut(), |other| {
            headers::same_name(other, name.as_str())
        });
        request
            .headers_mut()
            .insert(name, HeaderValue::try_from(fill(template)).map_err(unfenceable)?);
    }
    // On a read, a version parameter would ask for that exact version.
    if is_write && !query.is_empty() {
        *request.uri_mut() = with_query(request.uri(), query, fill).map_err(unfenceable)?;
    }
    Ok(())
}

/// Replaces the application's own values for these names, and leaves the rest as it was spelled.
fn with_query(
    uri: &Uri,
    templates: &[(String, String)],
    fill: impl Fn(&str) -> String,
) -> Result<Uri, http::Error> {
    let is_ours = |pair: &str| {
        let mut names =
            pair.split(';').filter_map(|part| form_urlencoded::parse(part.as_bytes()).next());
        names.any(|(name, _)| templates.iter().any(|(ours, _)| *ours == name))
    };
    let pairs = uri.query().unwrap_or_default().split('&');
    let kept: Vec<_> = pairs.filter(|pair| !pair.is_empty() && !is_ours(pair)).collect();
    let mut query = form_urlencoded::Serializer::for_suffix(kept.join("&"), 0);
    query.extend_pairs(templates.iter().map(|(name, template)| (name, fill(template))));
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(format!("{}?{}", uri.path(), query.finish()).try_into()?);
    Ok(Uri::from_parts(parts)?)
}

fn unfenceable(error: impl std::fmt::Display) -> Refusal {
    Code::Unfenceable
        .because(format!("The fence does not fit in this request: {error}. Nothing was sent."))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_applications_own_version_is_replaced_and_the_rest_is_untouched() {
        let templates = [("version".to_owned(), "{fence}".to_owned())];
        let uri = "/doc/1?a=%2f+b&%76ersion=99&x;version=98".parse().unwrap();
        let stamped = super::with_query(&uri, &templates, |_| "7".into()).unwrap();
        assert_eq!(stamped, "/doc/1?a=%2f+b&version=7");
    }
}
