//! Fences, and the shards that they count for.

use std::fmt;
use std::str::FromStr;

/// The number of one grant of a shard, from 1 to 2^63 − 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fence(u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a fence is a decimal integer from 1 to 2^63 - 1")]
pub struct BadFence;

impl Fence {
    pub fn new(number: u64) -> Result<Self, BadFence> {
        (1..=i64::MAX as u64).contains(&number).then_some(Self(number)).ok_or(BadFence)
    }

    pub fn get(self) -> u64 {
        self.0
    }
}

impl FromStr for Fence {
    type Err = BadFence;

    fn from_str(text: &str) -> Result<Self, BadFence> {
        Self::new(plain_number(text).ok_or(BadFence)?)
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A string, because JavaScript rounds large numbers.
impl serde::Serialize for Fence {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Fence {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A number with no sign and no leading zero, so that it has one spelling.
pub fn plain_number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text == "0" || !text.starts_with(['0', '+']))
}

/// The name under which [`shard_of`] is stored in a lease's shape.
pub const KEY_HASH: &str = "xxh64";

/// XXH64 with seed 0, modulo the shard count. Stored data depends on it: it never changes.
pub fn shard_of(key: &[u8], shards: u32) -> u32 {
    (xxhash_rust::xxh64::xxh64(key, 0) % u64::from(shards)) as u32
}

/// The value of `Picket-Shard`.
pub fn shard_name(service: &str, lease: &str, shard: u32) -> String {
    format!("{service}/{lease}/{shard}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_hash_is_xxh64_with_seed_zero() {
        assert_eq!(u64::from(shard_of(b"", u32::MAX)), 0xef46_db37_51d8_e999 % u64::from(u32::MAX));
        assert_eq!(u64::from(shard_of(b"a", 4096)), 0xd24e_c4f1_a98c_6e5b_u64 % 4096);
    }

    #[test]
    fn a_fence_has_one_spelling() {
        assert_eq!("9223372036854775807".parse::<Fence>().map(Fence::get), Ok(i64::MAX as u64));
        for text in ["", "0", "012", "+1", "-1", " 1", "1.0", "9223372036854775808"] {
            assert_eq!(text.parse::<Fence>(), Err(BadFence), "{text:?}");
        }
    }
}
