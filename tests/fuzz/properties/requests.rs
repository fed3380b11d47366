//! Paths, keys, and a connection's first bytes.

use std::io::Cursor;

use bytes::Bytes;
use futures_util::FutureExt;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

use crate::config::{Key, Reference, Route};
use crate::http::{Body, Code, Stream};
use crate::request::{Extent, Path, key_of};

pub const PATH: &str = r"(/accounts/)?(/|accounts|a|\.|%2F|%2e|;|%|\\){0,8}";
pub const BODY: &str =
    r#"\{("(id|id|ID|\\u0069d|x)":("a"|"\\n"|1|-1e2|null|\{"id":2\}|\[\]),?){1,2}\}[ }]?"#;
pub const GREETING: &str =
    "(GET|CONNECT|PRI|\x16|[A-Z]{0,40}) ?(/|\\* HTTP/2\\.0\r\n\r\nSM\r\n\r\n)?[ -~]{0,9}";

thread_local! {
    static ROUTE: Route = "/accounts/{id}".parse().unwrap();
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap();
}

fn account(path: &str, extent: Extent) -> Result<Option<Vec<u8>>, Code> {
    ROUTE.with(|route| {
        let found = Path::new(path).find([(0, route)].into_iter(), extent).map_err(|it| it.code)?;
        Ok(found.map(|(_, parameters)| parameters.get(route, "id").unwrap().to_vec()))
    })
}

fn assert_found_or_refused(path: &str, extent: Extent, key: &[u8]) {
    match account(path, extent) {
        Ok(found) => assert_eq!(found.as_deref(), Some(key)),
        Err(code) => assert_eq!(code, Code::AmbiguousRequest),
    }
}

pub fn a_match_stands_as_a_prefix_and_with_more_slashes(path: &[u8]) -> Option<()> {
    let path = str::from_utf8(path).ok()?;
    let whole = account(path, Extent::Whole);
    assert_eq!(account(&format!("{}/", path.replace('/', "//")), Extent::Whole), whole);
    assert_found_or_refused(path, Extent::Prefix, &whole.ok()??);
    Some(())
}

pub fn a_key_comes_back_whole_from_a_path(key: &[u8]) -> Option<()> {
    let path = format!("/accounts/{}", percent_encode(key, NON_ALPHANUMERIC));
    (!key.is_empty()).then(|| assert_found_or_refused(&path, Extent::Whole, key))
}

fn key(reference: &str, uri: &str, body: &[u8]) -> Option<Vec<u8>> {
    let body = Body::whole(Bytes::copy_from_slice(body), None);
    let mut request = http::Request::post(uri).body(body).unwrap();
    let key = Key { components: vec![vec![reference.parse::<Reference>().unwrap()]] };
    RUNTIME.with(|runtime| runtime.block_on(key_of(&key, &mut request, None))).ok()
}

pub fn a_key_comes_back_whole_from_a_query_or_a_body(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok().filter(|text| !text.is_empty())?;
    let encoded: String = form_urlencoded::byte_serialize(input).collect();
    let uri = format!("/?x{encoded}=other&id={encoded}");
    assert_eq!(key("query.id", &uri, b"").as_deref(), Some(input));
    let body = json!({ format!("a{text}"): { "id": "inner" }, "id": text }).to_string();
    assert_eq!(key("body.id", "/", body.as_bytes()).as_deref(), Some(input));
    Some(())
}

pub fn a_bodys_key_is_the_one_that_a_full_parser_finds(body: &[u8]) -> Option<()> {
    let found = key("body.id", "/", body)?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice::<serde::de::IgnoredAny>(body).expect("only JSON has a key");
    // A `Value` cannot hold all JSON: not 1e999, for one.
    match &serde_json::from_slice::<Value>(body).ok()?["id"] {
        Value::String(text) => assert_eq!(found, text.as_bytes()),
        other => assert_eq!(&Value::Number(serde_json::from_slice(&found).unwrap()), other),
    }
    Some(())
}

pub fn a_greeting_ignores_packet_borders(input: &[u8]) -> Option<()> {
    let greeting = |border: usize| {
        let [first, rest] = [&input[..border], &input[border..]].map(|it| Cursor::new(it.to_vec()));
        let mut stream = Stream::new(tokio::io::join(first.chain(rest), tokio::io::sink()));
        let (greeting, mut all) = (stream.greeting().now_or_never().unwrap().unwrap(), Vec::new());
        stream.read_to_end(&mut all).now_or_never().unwrap().unwrap();
        assert_eq!(all, input);
        greeting
    };
    let whole = greeting(0);
    (1..input.len().min(48)).for_each(|border| assert_eq!(greeting(border), whole));
    Some(())
}
