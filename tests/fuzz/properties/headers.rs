//! Baggage, contexts, stamps and `Picket-Forwarded`.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode;

use super::lines;
use crate::config::{self, Secret};
use crate::fence::shard_name;
use crate::gate::stamp::Stamps;
use crate::http::headers::{self, CONTEXT, FENCE, FORWARDED, SHARD, TENANT};
use crate::http::{Code, Request};
use crate::sidecar::inbound::forwarding::Forwarded;
use crate::sidecar::work::Contexts;

pub const BAGGAGE: &str = "(picket|%70icket|[ \t,;=a%\n]|[ -~]){0,24}";
pub const CHANGE: &str = "(?s-u)[\0-\x40][\0-\x02][0-9a-fA-G]{0,2}";
pub const STAMP: &str = "(picket-fence:[0+ ]?[0-9]{1,20}\n)?picket-shard:a/[bc]/[0+]?[0-9]{1,2}\
                         (\n(picket[-_.](fence|shard|tenant|context)|baggage):(picket=)?[0-9]){0,2}";
pub const FORWARD: &str = "(5ec2e7|5ec2e7|5ec2e[0-9]?7?);[0-9+][0-9]{0,18};1?[0-9];?[ -~]{0,8}";

pub fn baggage_holds_no_context_but_pickets_own(input: &[u8]) -> Option<()> {
    let line =
        |line| Some((HeaderName::from_static("baggage"), HeaderValue::from_bytes(line).ok()?));
    let mut map: HeaderMap = lines(input).map(line).collect::<Option<_>>()?;
    let members = |map: &HeaderMap| -> Vec<Vec<u8>> {
        let lines = map.get_all("baggage").iter().map(HeaderValue::as_bytes);
        let members = lines.flat_map(|line| line.split(|byte| *byte == b','));
        members.map(|it| it.trim_ascii().to_vec()).filter(|it| !it.is_empty()).collect()
    };
    let mut others = members(&map);
    others.retain(|member| {
        let end = member.iter().position(|byte| b"=;".contains(byte)).unwrap_or(member.len());
        percent_decode(member[..end].trim_ascii()).decode_utf8_lossy() != "picket"
    });
    headers::remove_stamps(&mut map);
    assert_eq!((headers::context(&map), &members(&map)), (None, &others));
    headers::set_context(&mut map, HeaderValue::from_static("ours"));
    map.remove(CONTEXT);
    others.insert(0, b"picket=ours".into());
    assert_eq!((headers::context(&map), members(&map)), (Some(&b"ours"[..]), others));
    Some(())
}

/// The input says where, how many bytes go, and what comes in their place.
pub fn a_context_that_was_changed_is_worthless(change: &[u8]) -> Option<()> {
    static CONTEXTS: LazyLock<Contexts> = LazyLock::new(Contexts::default);
    let ([at, gone], new) = change.split_first_chunk()?;
    let (token, at) = (CONTEXTS.token(7), usize::from(*at));
    let token = token.as_bytes();
    let text = [token.get(..at)?, new, token.get(at + usize::from(*gone)..)?].concat();
    let expected = if text.eq_ignore_ascii_case(token) { Code::Revoked } else { Code::NoContext };
    assert_eq!(CONTEXTS.find(&text).err().map(|refusal| refusal.code), Some(expected));
    Some(())
}

pub fn the_resource_gets_only_the_stamp_that_was_checked(input: &[u8]) -> Option<()> {
    static STAMPS: LazyLock<Stamps> = LazyLock::new(|| {
        let yaml = "{ service: a, leases: { b: { shards: 64, pin: context } } }";
        let config = config::parse(yaml, "".as_ref()).unwrap();
        Stamps::new(&config, &config.leases[0])
    });
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
    };
    let mut map: HeaderMap = lines(input).filter_map(header).collect();
    let mut checked = HeaderMap::new();
    if let Some(stamp) = STAMPS.read(&mut map).ok()? {
        assert!(stamp.shard < 64);
        checked.insert(FENCE, stamp.fence.get().into());
        checked.insert(SHARD, shard_name("a", "b", stamp.shard).parse().unwrap());
        checked.extend(stamp.tenant.map(|tenant| (TENANT, tenant)));
    }
    assert_eq!(headers::context(&map), None);
    headers::remove_where(&mut map, |name| {
        let name = name.replace(['_', '.'], "-");
        [FENCE, SHARD, TENANT, CONTEXT, FORWARDED].iter().all(|ours| *ours != *name)
    });
    assert_eq!(map, checked);
    Some(())
}

pub fn a_forward_needs_the_token_and_is_passed_on_whole(input: &[u8]) -> Option<()> {
    let read = |header: HeaderValue, token: &Secret| {
        let mut request = Request::default();
        request.headers_mut().insert(FORWARDED, header);
        Forwarded::read(&request, token).expect("a bad header is refused, never ignored").ok()
    };
    let (own, next) = (Secret("5ec2e7".into()), Secret("0the2".into()));
    let first = read(HeaderValue::from_bytes(input).ok()?, &own)?;
    let fields: Vec<_> = input.splitn(4, |byte| *byte == b';').collect();
    let tenant = first.tenant.as_ref().map_or(&[][..], HeaderValue::as_bytes);
    let said =
        [own.0.as_bytes(), &first.fence.to_string().into_bytes(), fields[2], tenant].concat();
    assert!(said == fields.concat() && first.hops <= 8);
    let passed_on = first.header(&next).unwrap();
    assert_eq!(read(passed_on.clone(), &own), None);
    assert_eq!(read(passed_on, &next), Some(first));
    Some(())
}
