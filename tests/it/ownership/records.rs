//! The records' text. The literals here are what released members write: never change one.

use picket::fence::Fence;
use picket::ownership::records::{
    self, Newest, RecordError, SessionId, SessionRecord, ShapeRecord, ShardRecord,
};
use picket::store::Record;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const SESSION: &str = r#"{"format":1,"member":"pod-a","ttl_ms":8000,"renewal":41,"renewed_ms":1798761600000,"address":"10.1.2.3:7410","token":"5ec2e7","contends":["accounts"],"keeps":["leader"],"misses_records":true,"expired":true}"#;
const GRANT: &str = r#"{"format":1,"session":"00c0ffee00c0ffee","member":"pod-a","holder_ttl_ms":8000,"after":"11","since_ms":1798761600000}"#;
const RELEASE: &str = r#"{"format":1,"session":null,"holder_ttl_ms":0,"successor":"00c0ffee00c0ffee","after":"12","since_ms":1798761600000}"#;
const SHAPE: &str = r#"{"format":1,"shards":64,"hash":"xxh64","all_granted":true}"#;

const ID: SessionId = SessionId(0x00c0_ffee_00c0_ffee);

fn record(version: u64, value: &str) -> Record {
    Record { name: records::shard_name("accounts", 17), version, value: value.into() }
}

fn fence(number: u64) -> Fence {
    Fence::new(number).unwrap()
}

fn assert_spelled<T: Serialize + DeserializeOwned + PartialEq>(body: T, text: &str) {
    assert!(records::decode(&record(1, text)) == Ok(body), "{text}");
    assert_eq!(records::encode(&records::decode::<T>(&record(1, text)).unwrap()), text);
}

#[test]
fn records_of_format_1_open_and_are_written_as_they_always_were() {
    let session = SessionRecord {
        member: "pod-a".into(),
        ttl_ms: 8000,
        renewal: 41,
        renewed_ms: 1_798_761_600_000,
        address: Some("10.1.2.3:7410".into()),
        token: "5ec2e7".into(),
        contends: ["accounts".into()].into(),
        keeps: ["leader".into()].into(),
        misses_records: true,
        expired: true,
    };
    assert_spelled(session, SESSION);
    let blank = ShardRecord { since_ms: 1_798_761_600_000, ..ShardRecord::default() };
    let grant = ShardRecord {
        session: Some(ID),
        member: Some("pod-a".into()),
        holder_ttl_ms: 8000,
        after: Some(fence(11)),
        ..blank.clone()
    };
    assert_spelled(grant, GRANT);
    assert_spelled(ShardRecord { successor: Some(ID), after: Some(fence(12)), ..blank }, RELEASE);
    assert_spelled(ShapeRecord { shards: 64, hash: "xxh64".into(), all_granted: true }, SHAPE);
    assert_eq!(records::session_name(ID).id, "00c0ffee00c0ffee");
    assert_eq!(records::shard_name("accounts", 17).id, "accounts.17");
}

#[test]
fn a_shards_fence_is_its_version_plus_the_offset() {
    let newest = |version, value, offset| records::newest_fence(&record(version, value), offset);
    assert_eq!(newest(12, GRANT, 0), Ok(Newest { fence: fence(12), granted: true }));
    assert_eq!(newest(13, RELEASE, 100), Ok(Newest { fence: fence(113), granted: false }));
    for restored in [3, 11] {
        assert_eq!(newest(restored, GRANT, 0), Ok(Newest { fence: fence(11), granted: false }));
    }
    assert_eq!(newest(3, GRANT, 11), Ok(Newest { fence: fence(14), granted: true }));
    assert!(newest(12, GRANT, u64::MAX).unwrap_err().to_string().contains("store.fence_offset"));
}

#[test]
fn a_newer_format_is_refused_and_an_unknown_field_ignored() {
    let newer = records::newest_fence(&record(12, &GRANT.replace(":1,", ":2,")), 0).unwrap_err();
    assert_eq!(
        newer.to_string(),
        "the store's shard record \"accounts.17\" has format 2, and this picket reads format 1: \
         upgrade picket"
    );
    let wider = GRANT.replace(":1,", r#":1,"zone":{"names":[1]},"#);
    assert_eq!(
        records::decode::<ShardRecord>(&record(1, &wider)),
        records::decode(&record(1, GRANT))
    );
}

#[test]
fn a_shard_record_that_does_not_say_who_holds_it_is_no_release() {
    for text in [r#"{"format":1}"#, "[1]", SHAPE] {
        let result = records::decode::<ShardRecord>(&record(1, text));
        assert!(matches!(result, Err(RecordError::Malformed(_))), "{text}");
    }
}

fn any_text(random: &mut fastrand::Rng) -> String {
    let odd = ['"', '\\', '\n', '\0', '.', '0', '+', 'é', '\u{1f512}'];
    let any = |_| if random.bool() { odd[random.usize(..odd.len())] } else { random.char(..) };
    (0..6).map(any).collect()
}

#[test]
fn any_names_come_back_as_they_went_in() {
    for seed in 0..2000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (lease, shard) = (any_text(random), random.u32(..) >> random.u32(..32));
        let name = records::shard_name(&lease, shard);
        assert_eq!(records::parse_shard_name(&name), Some((&*lease, shard)), "seed {seed}");
        let (session, member) = (Some(SessionId(random.u64(..))), Some(any_text(random)));
        let body = ShardRecord { session, member, since_ms: random.u64(..), ..Default::default() };
        assert_eq!(records::decode(&record(1, &records::encode(&body))), Ok(body), "seed {seed}");
    }
}

#[test]
fn a_damaged_record_is_read_or_refused_and_its_token_is_never_quoted() {
    let mut refused = 0;
    for seed in 0..4000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut text = [SESSION, GRANT, RELEASE, SHAPE][random.usize(..4)].to_owned();
        if random.bool() {
            let at = random.usize(..text.len());
            text.replace_range(at..random.usize(at..=text.len().min(at + 4)), &any_text(random));
        } else {
            let mut value: Value = serde_json::from_str(&text).unwrap();
            let wrong = [json!(-1), json!(u64::MAX), json!("5ec2e7"), json!([]), json!(null)];
            let field = random.choice(value.as_object_mut().unwrap().values_mut()).unwrap();
            *field = random.choice(wrong).unwrap();
            text = value.to_string();
        }
        let damaged = record(random.u64(..), &text);
        let errors = [
            records::decode::<SessionRecord>(&damaged).err(),
            records::decode::<ShapeRecord>(&damaged).err(),
            records::newest_fence(&damaged, 0).err(),
        ];
        refused += u32::from(errors.iter().all(Option::is_some));
        assert!(
            errors.iter().flatten().all(|it| !it.to_string().contains("5ec2e7")),
            "seed {seed}"
        );
    }
    assert!((1000..4000).contains(&refused), "{refused}");
}
