//! Finding one value in a JSON body, without building the rest.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The text of the string or number at `members`. An error says what is wrong with the body.
pub(super) fn find(body: &[u8], members: &[String]) -> Result<Option<String>, String> {
    let mut value = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    for name in members {
        // The parser's own message would quote the caller's data, and it is logged.
        if !value.trim_ascii_start().starts_with(b"{") {
            return Err(format!("there is no object to hold the member `{name}`"));
        }
        let mut parser = serde_json::Deserializer::from_slice(value);
        let found =
            parser.deserialize_map(Member(name)).and_then(|found| parser.end().map(|()| found));
        match found.map_err(|error| error.to_string())? {
            Some(found) => value = found.get().as_bytes(),
            None => return Ok(None),
        }
    }
    match value.first() {
        Some(b'"') => serde_json::from_slice(value).map(Some).map_err(|error| error.to_string()),
        Some(b'-' | b'0'..=b'9') => Ok(Some(String::from_utf8_lossy(value).into_owned())),
        Some(b'n') => Ok(None),
        _ => Err("the value is neither a string nor a number".into()),
    }
}

struct Member<'a>(&'a str);

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an object with the member `{}`", self.0)
    }

    /// Parsers differ on which of two such members counts, and Go's ignores their case.
    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut seen) = (None, false);
        while let Some(Name(name)) = object.next_key()? {
            if same_but_for_case(&name, self.0) && std::mem::replace(&mut seen, true) {
                return Err(A::Error::custom(format!("the member `{}` appears twice", self.0)));
            }
            if name == self.0 {
                found = Some(object.next_value()?);
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

/// By Unicode's cases, as in Go, where the long `ſ` is an `s` and the Kelvin sign a `k`.
fn same_but_for_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    let fold = |letter: char| letter.to_lowercase().flat_map(char::to_uppercase);
    let mut others = b.chars();
    a.chars().all(|letter| others.next().is_some_and(|other| fold(letter).eq(fold(other))))
        && others.next().is_none()
}

#[cfg(test)]
mod tests {
    fn id(body: &str) -> Result<Option<String>, String> {
        super::find(body.as_bytes(), &["order".into(), "id".into()])
    }

    #[test]
    fn numbers_and_strings_compare_as_their_text() {
        assert_eq!(
            id(r#"{"order": {"id": 12345678901234567890123}}"#),
            Ok(Some("12345678901234567890123".into()))
        );
        assert_eq!(id(r#" {"x": [1], "order": { "\u0069d" : "\u0037" }} "#), Ok(Some("7".into())));
        assert_eq!(id(r#"{"order": {"id": null}}"#), Ok(None));
        assert_eq!(id("{}"), Ok(None));
    }

    #[test]
    fn a_body_that_parsers_would_read_differently_is_an_error() {
        for body in [
            r#"{"order": {"id": 1, "id": 2}}"#,
            r#"{"order": {"id": 1, "ID": 2}}"#,
            r#"{"order": {"id": 1}} {}"#,
            r#"{"order": {"id": [1]}}"#,
            "id=1",
        ] {
            assert!(id(body).is_err(), "{body}");
        }
    }

    #[test]
    fn a_name_is_given_twice_if_only_its_case_differs_in_any_alphabet() {
        let find = |name: &str, other: &str| {
            super::find(format!(r#"{{"{name}": 1, "{other}": 2}}"#).as_bytes(), &[name.into()])
        };
        for (name, other) in [("sku", "ſku"), ("sku", r"s\u212au"), ("clé", "CLÉ")] {
            assert!(find(name, other).is_err(), "{other}");
        }
        for (name, other) in [("clé", "cle"), ("clé", "clés"), ("clés", "clé"), ("maße", "masse")]
        {
            assert_eq!(find(name, other), Ok(Some("1".into())), "{other}");
        }
    }
}
