//! The forms that a value of the file can take.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::config::Place;

/// Text that `T` parses.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

/// A word, or else a list or a mapping. Unlike an untagged enum, it keeps the inner error.
pub enum WordOr<W, T> {
    Word(W),
    Full(T),
}

impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for WordOr<W, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<W, T>(PhantomData<(W, T)>);

        impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Either<W, T> {
            type Value = WordOr<W, T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Self::Value, E> {
                W::deserialize(StrDeserializer::new(word)).map(WordOr::Word)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                T::deserialize(SeqAccessDeserializer::new(list)).map(WordOr::Full)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(WordOr::Full)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}

/// A list, for which one item may stand alone.
pub type List<T> = WordOr<T, Vec<T>>;

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Word(item) => std::slice::from_ref(item),
            Self::Full(items) => items,
        }
    }
}

impl<T: Clone> List<Parsed<T>> {
    pub fn values(&self) -> Vec<T> {
        self.iter().map(|item| item.0.clone()).collect()
    }
}

/// Things under names that the user chose. A name with nothing after it takes the defaults.
#[derive(Default)]
pub struct Named<T>(IndexMap<String, T>);

impl<T> Named<T> {
    /// Figment sorts keys, and people expect the order of their file.
    pub fn restore_order(&mut self, place: &Place) {
        let (node, _) = place.node();
        self.0.sort_by_cached_key(|name, _| node.child(name).map_or(usize::MAX, |n| n.span.start));
    }

    pub fn find(&self, kind: &str, name: &str, place: &Place) -> crate::config::Checked<usize> {
        self.get_index_of(name).ok_or_else(|| place.unknown(kind, name, self.keys()))
    }
}

impl<T> Deref for Named<T> {
    type Target = IndexMap<String, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let named = Option::<IndexMap<String, Option<T>>>::deserialize(deserializer)?;
        let named = named.into_iter().flatten();
        Ok(Self(named.map(|(name, value)| (name, value.unwrap_or_default())).collect()))
    }
}

macro_rules! schema {
    (<$($parameter:ident $(: $bound:ident)?),*> $type:ty, |$generator:pat_param| $schema:expr) => {
        impl<$($parameter $(: $bound)?),*> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

schema!(<T> Parsed<T>, |_| json_schema!({ "type": "string" }));
schema!(<W: JsonSchema, T: JsonSchema> WordOr<W, T>, |generator| {
    json_schema!({ "anyOf": [generator.subschema_for::<W>(), generator.subschema_for::<T>()] })
});
schema!(<T: JsonSchema> Named<T>, |generator| {
    generator.subschema_for::<Option<std::collections::BTreeMap<String, Option<T>>>>()
});

pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = Duration::from_millis(1)..=Duration::from_secs(3650 * 24 * 3600);
        match humantime::parse_duration(text) {
            Ok(duration) if range.contains(&duration) => Ok(Self(duration)),
            Ok(_) => Err("this duration is out of range; choose one from `1ms` to `3650d`"),
            Err(_) => {
                Err("this is not a duration; write it with a unit, as in `250ms`, `8s` or `24h`")
            }
        }
    }
}

pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "this is not a size; write it as in `512KiB`, `1MiB` or `10GB`";
        let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let unit: u64 = match unit.trim_start().trim_end_matches('B') {
            "" => 1,
            "k" | "K" => 1000,
            "M" => 1000_u64.pow(2),
            "G" => 1000_u64.pow(3),
            "T" => 1000_u64.pow(4),
            "Ki" => 1 << 10,
            "Mi" => 1 << 20,
            "Gi" => 1 << 30,
            "Ti" => 1 << 40,
            _ => return Err(FORM),
        };
        number.parse().ok().and_then(|number| unit.checked_mul(number)).map(Self).ok_or(FORM)
    }
}

pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| {
            "this is not an address to listen on; write an IP address and a port, as in `127.0.0.1:7411`"
        })
    }
}
