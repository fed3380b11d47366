//! The store's records.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lines;
use crate::ownership::records::{self, SessionId, SessionRecord, ShapeRecord, ShardRecord};
use crate::store::Record;
use crate::world::{LEASE, RENEW, TTL, World};

macro_rules! number {
    () => {
        "(0|1|8000|8000|18446744073709551615|-1)"
    };
}

/// A session, a shard and a shape, each on its line.
pub const RECORDS: &str = concat!(
    r#"\{"format":[1112],"member":"a","token":"5e","renewal":4,"ttl_ms":"#,
    number!(),
    r#"(,"(contends|keeps)":\["jobs"\])?(,"(expired|misses_records|other)":true)?\}\n"#,
    r#"\{"format":1,"session":("00c0ffee00c0ffee"|"[0-9a-f]{16}"|null),"holder_ttl_ms":"#,
    number!(),
    r#"(,"after":"([0-9]{1,19}|9223372036854775807)")?(,"successor":"00c0ffee00c0ffee")?\}\n"#,
    r#"(\{"format":1,"shards":(2|2|0|4294967295),"hash":"xxh64"(,"all_granted":true)?\})?"#,
);

pub fn a_record_means_the_same_when_written_again(input: &[u8]) -> Option<()> {
    fn is_read<T: Serialize + DeserializeOwned + PartialEq>(record: &Record) -> bool {
        let Ok(body) = records::decode::<T>(record) else { return false };
        let again = Record { value: records::encode(&body), ..record.clone() };
        assert!(records::decode(&again) == Ok(body));
        true
    }
    let mut read = false;
    for value in str::from_utf8(input).ok()?.lines() {
        let name = records::shard_name(LEASE, 0);
        let record = &Record { name, version: 12, value: value.into() };
        read |= is_read::<SessionRecord>(record) | is_read::<ShapeRecord>(record);
        assert_eq!(records::newest_fence(record, 0).is_ok(), is_read::<ShardRecord>(record));
    }
    read.then_some(())
}

/// It also neither panics nor spins.
pub fn a_member_keeps_the_promises_whatever_the_store_holds(input: &[u8]) -> Option<()> {
    let mut world = World::new(0, 2);
    let session = records::session_name(SessionId(0x00c0_ffee_00c0_ffee));
    let names = [session, records::shard_name(LEASE, 0), records::shape_name(LEASE)];
    for (name, value) in names.iter().zip(lines(input)).filter(|(_, value)| !value.is_empty()) {
        world.store.put(name, str::from_utf8(value).ok()?);
    }
    let member = world.join();
    world.run(TTL + RENEW);
    assert!(world.members[member].calls.len() < 1000);
    (world.grants > 0).then_some(())
}
