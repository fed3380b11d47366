//! Picket's own headers, and those that belong to one hop.

use http::header::{CONNECTION, CONTENT_TYPE, HOST, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

pub const CONTEXT: HeaderName = HeaderName::from_static("picket-context");
pub const FENCE: HeaderName = HeaderName::from_static("picket-fence");
pub const SHARD: HeaderName = HeaderName::from_static("picket-shard");
pub const TENANT: HeaderName = HeaderName::from_static("picket-tenant");
pub const EFFECT: HeaderName = HeaderName::from_static("picket-effect");
pub const REPLAYED: HeaderName = HeaderName::from_static("picket-replayed");
pub const FORWARDED: HeaderName = HeaderName::from_static("picket-forwarded");
const BAGGAGE: HeaderName = HeaderName::from_static("baggage");

/// Removes all that only picket may set. CGI-style servers read `_` as `-`, so that spelling goes too.
pub fn remove_stamps(headers: &mut HeaderMap) {
    let mut has_baggage = false;
    remove_where(headers, |name| {
        has_baggage |= name == "baggage";
        let rest = name.strip_prefix("picket").and_then(|rest| rest.strip_prefix(['-', '_', '.']));
        matches!(rest, Some("fence" | "shard" | "tenant" | "context" | "forwarded"))
    });
    if has_baggage {
        remove_context(headers);
    }
}

/// Whether picket may put this header on a request that came without it.
pub(super) fn may_be_added(name: &HeaderName) -> bool {
    [CONTEXT, FENCE, SHARD, TENANT, FORWARDED, BAGGAGE, HOST].contains(name)
}

/// For an answer, in which a handler may have echoed its request's headers.
pub fn remove_context(headers: &mut HeaderMap) {
    headers.remove(CONTEXT);
    if context_in_baggage(headers).next().is_some() {
        set_baggage(headers, None);
    }
}

/// Hands the application its context, in both forms. The stamps must have been removed.
pub fn set_context(headers: &mut HeaderMap, context: HeaderValue) {
    set_baggage(headers, Some(context.as_bytes()));
    headers.insert(CONTEXT, context);
}

/// The context that a request carries. The header wins, since a handler sets it on purpose.
pub fn context(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(CONTEXT).map(HeaderValue::as_bytes).or_else(|| context_in_baggage(headers).next())
}

fn context_in_baggage(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    list(headers, BAGGAGE).filter_map(picket_member)
}

fn picket_member(member: &[u8]) -> Option<&[u8]> {
    let mut parts = member.split(|byte| matches!(byte, b'=' | b';')).map(<[u8]>::trim_ascii);
    // OpenTelemetry decodes names, so `%70icket` would come back as ours.
    let name = percent_encoding::percent_decode(parts.next()?);
    name.eq(*b"picket").then(|| parts.next().unwrap_or_default())
}

/// Ours goes first, because libraries drop the last members of long baggage.
fn set_baggage(headers: &mut HeaderMap, context: Option<&[u8]>) {
    let mut baggage = context.map_or_else(Vec::new, |context| [b"picket=", context].concat());
    for member in list(headers, BAGGAGE).filter(|member| picket_member(member).is_none()) {
        if !baggage.is_empty() {
            baggage.push(b',');
        }
        baggage.extend_from_slice(member);
    }
    match baggage.is_empty() {
        true => headers.remove(BAGGAGE),
        false => headers.insert(BAGGAGE, baggage.try_into().expect("it is made of header values")),
    };
}

/// Leaves `Connection: upgrade` and `Upgrade` where the message asks for a tunnel. Framing headers
/// stay, since hyper frames the next hop by them.
pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let mut upgrade = None;
    if headers.contains_key(CONNECTION) {
        let mut named = Vec::new();
        for token in list(headers, CONNECTION) {
            if token.eq_ignore_ascii_case(b"upgrade") {
                upgrade = headers.get(UPGRADE).filter(|_| !upgrades_to_http(headers)).cloned();
            } else if !token.eq_ignore_ascii_case(b"keep-alive") {
                named.extend(HeaderName::from_bytes(token));
            }
        }
        for name in named
            .iter()
            .filter(|name| !matches!(name.as_str(), "te" | "transfer-encoding" | "content-length"))
        {
            headers.remove(name);
        }
    }
    remove_where(headers, |name| {
        matches!(
            name,
            "connection" | "keep-alive" | "proxy-connection" | "proxy-authorization" | "upgrade"
        )
    });
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

/// Such an offer is declined, as any server may: its tunnel would carry requests that picket
/// cannot see.
fn upgrades_to_http(headers: &HeaderMap) -> bool {
    let starts = |token: &[u8], with: &str| {
        token.get(..with.len()).is_some_and(|start| start.eq_ignore_ascii_case(with.as_bytes()))
    };
    list(headers, UPGRADE)
        .any(|token| ["h2", "http/", "tls/"].iter().any(|name| starts(token, name)))
}

/// Whether a CGI-style server, which reads `_` as `-`, takes two lower-case names for one.
pub fn same_name(a: &str, b: &str) -> bool {
    let fold = |byte| if byte == b'_' { b'-' } else { byte };
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    has_type(headers, "application/grpc") && !has_type(headers, "application/grpc-web")
}

pub(crate) fn has_type(headers: &HeaderMap, prefix: &str) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(prefix.as_bytes()))
}

/// The members of a comma-separated header, over all of its lines.
fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty())
}

pub(crate) fn remove_where(headers: &mut HeaderMap, mut unwanted: impl FnMut(&str) -> bool) {
    while let Some(name) = headers.keys().find(|name| unwanted(name.as_str())).cloned() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn every_spelling_of_a_stamp_is_removed_and_other_baggage_stays() {
        let mut headers = map(&[
            ("Picket_Fence", "9"),
            ("picket-shard", "a/b/0"),
            ("picket-effect", "e1"),
            ("baggage", "a=1, picket = x;p"),
            ("baggage", "%70icket=y,b=2"),
        ]);
        remove_stamps(&mut headers);
        assert_eq!(headers, map(&[("picket-effect", "e1"), ("baggage", "a=1,b=2")]));
    }

    #[test]
    fn headers_named_on_any_connection_line_are_removed() {
        let mut headers = map(&[
            ("connection", "close"),
            ("connection", "X-A, x-b"),
            ("x-a", "1"),
            ("x-b", "2"),
            ("x-c", "3"),
        ]);
        remove_hop_by_hop(&mut headers);
        assert_eq!(headers, map(&[("x-c", "3")]));
    }

    #[test]
    fn a_websocket_upgrade_stays_and_an_h2c_upgrade_is_declined() {
        let websocket = map(&[("connection", "Upgrade"), ("upgrade", "websocket")]);
        let mut headers = websocket.clone();
        remove_hop_by_hop(&mut headers);
        assert_eq!(headers, websocket);
        let mut headers = map(&[
            ("connection", "Upgrade, HTTP2-Settings"),
            ("upgrade", "h2c"),
            ("http2-settings", "AA"),
        ]);
        remove_hop_by_hop(&mut headers);
        assert_eq!(headers, HeaderMap::new());
    }
}
