//! What a request means: the route that it takes, the key that it touches, and whether it writes.

mod json;
mod key;
mod path;

use http::Method;
use http::header::{HOST, UPGRADE};

pub use key::{MAX_KEYED_BODY, Touched, key_of, read_body, resource_key};
pub use path::{Extent, Parameters, Path};

use crate::config::{Origin, Resource, Route};
use crate::http::{Code, Refusal, Request, headers};

/// The methods that frameworks may take a request for, other than its own.
fn overrides(request: &Request) -> impl Iterator<Item = Method> {
    const NAMES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
    let is_override = |name: &str| NAMES.iter().any(|it| headers::same_name(it, name));
    let headers = request.headers().iter().filter(move |(name, _)| is_override(name.as_str()));
    let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let in_headers = headers.map(|(_, value)| value.as_bytes().trim_ascii().to_ascii_uppercase());
    let in_query = query
        .filter(|(name, _)| name == "_method")
        .map(|(_, value)| value.as_bytes().to_ascii_uppercase());
    in_headers.chain(in_query).map(|name| Method::from_bytes(&name).unwrap_or(Method::POST))
}

/// Whether the request may change the resource.
pub fn is_write(resource: &Resource, request: &Request) -> bool {
    if request.headers().contains_key(UPGRADE) || overrides(request).next().is_some() {
        return true;
    }
    if matches!(*request.method(), Method::GET | Method::HEAD | Method::OPTIONS) {
        return false;
    }
    !is_listed(&resource.reads, request)
}

/// Whether the request is one of these routes, however its path and its method are read.
pub fn is_listed(routes: &[Route], request: &Request) -> bool {
    let listed = |route: &Route| {
        route.method.as_ref().is_none_or(|it| it == request.method())
            && Path::new(request.uri().path()).is_surely(route)
    };
    routes.iter().any(listed) && overrides(request).all(|method| method == request.method())
}

/// The first of `candidates` whose handler a web framework might give this request to.
pub fn find_route<'a, T>(
    candidates: &'a [T],
    route_of: impl Fn(&T) -> &Route,
    request: &Request,
) -> Result<Option<(&'a T, Parameters)>, Refusal> {
    let path = Path::new(request.uri().path());
    let find = |method: &Method| {
        let routes = candidates.iter().map(&route_of).enumerate();
        path.find(routes.filter(|(_, route)| takes(route, method)), Extent::Whole)
    };
    let mut found = find(request.method())?;
    for method in overrides(request) {
        match (&found, find(&method)?) {
            (Some(first), Some(other)) if *first != other => {
                return Err(Code::AmbiguousRequest.because(
                    "The method and its override lead to different operations. Nothing ran. Send the real method alone.",
                ));
            }
            (_, other) => found = found.or(other),
        }
    }
    Ok(found.map(|(index, parameters)| (&candidates[index], parameters)))
}

/// Frameworks give HEAD to the GET handler, and some ignore the method's case.
fn takes(route: &Route, method: &Method) -> bool {
    route.method.as_ref().is_none_or(|own| {
        own.as_str().eq_ignore_ascii_case(method.as_str())
            || own == Method::GET && method == Method::HEAD
    })
}

/// The origin in the `Host` header, or in its HTTP/2 counterpart.
pub fn host(request: &Request) -> Option<Origin> {
    let authority = match request.headers().get(HOST) {
        Some(host) => host.as_bytes().try_into().ok()?,
        None => request.uri().authority()?.clone(),
    };
    Some(Origin::new(false, &authority))
}
