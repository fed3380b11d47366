//! Seeded properties of what picket parses. `tests/fuzz` runs them with many more cases.

use futures_util::FutureExt;
use picket::config::{Key, Reference};
use picket::http::{Code, Stream};
use picket::ownership::records::{self, SessionRecord, ShapeRecord, ShardRecord};
use picket::store::Record;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

fn key(reference: Reference, uri: &str, body: String) -> Result<Vec<u8>, Code> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut request = http::Request::post(uri).body(body.into()).unwrap();
    let key = Key { components: vec![vec![reference]] };
    runtime.block_on(picket::request::key_of(&key, &mut request, None)).map_err(|it| it.code)
}

const MEMBER: &str = r#""(format|session|member|ttl_ms|holder_ttl_ms|renewal|renewed_ms|token|contends|after|since_ms|shards|hash|successor)":(0|1|-1|18446744073709551615|1e99|null|true|\[\]|"[0-9]{0,20}"|"[0-9a-f]{16}"|"\\u0000")"#;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_text_comes_back_whole_as_a_key_in_a_query_or_a_body(text in "(?s).{1,20}", other in "[a-z]{3}") {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs([(&*other, &text), ("id", &text)]).finish();
        let body = json!({ other: { "id": "inner" }, "id": text }).to_string();
        prop_assert_eq!(key(Reference::Query("id".into()), &format!("/?{query}"), String::new()), Ok(text.clone().into_bytes()));
        prop_assert_eq!(key(Reference::Body(vec!["id".into()]), "/", body), Ok(text.into_bytes()));
    }

    #[test]
    fn a_key_found_in_a_body_is_the_one_that_a_full_parser_finds(
        body in r#"\{("(id|ID|\\u0069d|x)":("a"|"\\n"|1|null|\{"id":2\}|\[\])[, ]?){0,3}\}?[ }]?"#,
    ) {
        if let Ok(found) = key(Reference::Body(vec!["id".into()]), "/", body.clone()) {
            let id = serde_json::from_str::<Value>(&body).unwrap()["id"].take();
            prop_assert_eq!(found, id.as_str().map_or(id.to_string(), String::from).into_bytes());
        }
    }

    #[test]
    fn a_greeting_does_not_depend_on_packet_borders_and_loses_no_byte(
        text in "(GET|CONNECT|PRI|\x16|[A-Z]{0,40}) ?(/|\\* HTTP/2\\.0\r\n\r\nSM\r\n\r\n)?[ -~]{0,9}",
        border: prop::sample::Index,
    ) {
        let read = |at: usize| {
            let [first, rest] = [&text[..at], &text[at..]].map(|it| std::io::Cursor::new(it.to_owned()));
            let (mut stream, mut all) = (Stream::new(tokio::io::join(first.chain(rest), tokio::io::sink())), String::new());
            let greeting = stream.greeting().now_or_never().unwrap().unwrap();
            stream.read_to_string(&mut all).now_or_never().unwrap().unwrap();
            (greeting, all)
        };
        prop_assert_eq!(read(border.index(text.len() + 1)), (read(0).0, text.clone()));
    }

    #[test]
    fn a_store_record_is_refused_or_means_the_same_when_written_again(
        members in prop::collection::vec(MEMBER, 0..6),
        version: u64,
    ) {
        fn holds<T: serde::Serialize + serde::de::DeserializeOwned + PartialEq>(record: Record) -> bool {
            records::decode::<T>(&record).ok().is_none_or(|body| {
                records::decode(&Record { value: records::encode(&body), ..record }) == Ok(body)
            })
        }
        let with = |whole: &str| {
            let mut value: Value = serde_json::from_str(whole).unwrap();
            let changes: serde_json::Map<_, _> = serde_json::from_str(&format!("{{{}}}", members.join(","))).unwrap();
            value.as_object_mut().unwrap().extend(changes);
            Record { name: records::shard_name("l", 0), version, value: value.to_string() }
        };
        let shard = with(&records::encode(&ShardRecord::default()));
        let _ = records::newest_fence(&shard, version);
        prop_assert!(holds::<ShardRecord>(shard));
        let session = with(r#"{"format":1,"member":"a","ttl_ms":8,"renewal":4,"renewed_ms":1,"token":"5e","contends":[]}"#);
        let shape = with(r#"{"format":1,"shards":64,"hash":"xxh64"}"#);
        prop_assert!(holds::<SessionRecord>(session) && holds::<ShapeRecord>(shape));
    }
}
