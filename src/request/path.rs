//! Matching a path against routes. Servers read odd paths in different ways, so every common
//! reading is tried, and a path whose readings disagree is refused.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::config::{Route, Segment};
use crate::http::{Code, Refusal};

type Reading<'a> = Vec<Cow<'a, [u8]>>;

/// The decoded values of a route's parameters, in the route's order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters(Vec<Vec<u8>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    Prefix,
}

pub struct Path<'a> {
    /// The normal form: decoded, with empty and dot segments resolved.
    normal: Reading<'a>,
    others: Vec<Reading<'a>>,
}

/// Ways in which a server may differ from the normal form.
#[derive(Clone, Copy)]
struct Quirks(u8);

impl Quirks {
    /// WSGI servers and nginx decode before they split, and some take `\` for `/`.
    const SPLITS_DECODED: u8 = 1;
    /// Servlet containers drop `;name=value` from each segment.
    const DROPS_MATRIX: u8 = 2;
    /// Express takes `..` for a name like any other.
    const KEEPS_DOTS: u8 = 4;
    const COMBINATIONS: u8 = 8;

    fn has(self, quirk: u8) -> bool {
        self.0 & quirk != 0
    }
}

impl<'a> Path<'a> {
    pub fn new(raw: &'a str) -> Self {
        let normal = read(raw, Quirks(0));
        let mut others = Vec::new();
        if raw.bytes().any(|byte| matches!(byte, b'%' | b'\\' | b';')) || raw.contains("/.") {
            for reading in (1..Quirks::COMBINATIONS).map(|quirks| read(raw, Quirks(quirks))) {
                if reading != normal && !others.contains(&reading) {
                    others.push(reading);
                }
            }
        }
        Self { normal, others }
    }

    /// The first of the numbered `routes` that the path may be taken for.
    pub fn find<'r>(
        &self,
        routes: impl Iterator<Item = (usize, &'r Route)> + Clone,
        extent: Extent,
    ) -> Result<Option<(usize, Parameters)>, Refusal> {
        let first = |reading: &Reading<'_>, same: Same| {
            routes
                .clone()
                .find_map(|(index, route)| Some((index, fit(route, reading, extent, same)?)))
        };
        let mut found = None;
        for reading in self.readings() {
            let Some(next) = first(reading, exactly).or_else(|| first(reading, loosely)) else {
                continue;
            };
            if found.as_ref().is_some_and(|found| *found != next) {
                return Err(Code::AmbiguousRequest.because(
                    "Servers disagree on what this path names, because of a `..`, `;`, `\\` or `%2F` in it. \
                     Nothing was sent. Write the path in its plain form.",
                ));
            }
            found = Some(next);
        }
        Ok(found)
    }

    /// Whether every reading is this whole route, to the letter.
    pub(super) fn is_surely(&self, route: &Route) -> bool {
        self.readings().all(|reading| fit(route, reading, Extent::Whole, exactly).is_some())
    }

    fn readings(&self) -> impl Iterator<Item = &Reading<'a>> {
        std::iter::once(&self.normal).chain(&self.others)
    }
}

impl Parameters {
    pub fn get(&self, route: &Route, name: &str) -> Option<&[u8]> {
        let mut names = route.segments.iter().filter_map(|segment| match segment {
            Segment::Parameter(name) | Segment::Rest(name) => Some(name),
            Segment::Literal(_) => None,
        });
        Some(self.0.get(names.position(|it| it == name)?)?)
    }
}

fn read(raw: &str, quirks: Quirks) -> Reading<'_> {
    let mut segments = Vec::new();
    let mut parts = raw.split('/').filter(|part| !part.is_empty()).peekable();
    while let Some(mut part) = parts.next() {
        if quirks.has(Quirks::DROPS_MATRIX) {
            part = part.split_once(';').map_or(part, |(name, _)| name);
        }
        let decoded: Cow<'_, [u8]> = percent_decode_str(part).into();
        let is_last = parts.peek().is_none();
        let mut add =
            |segment| push(&mut segments, segment, quirks.has(Quirks::KEEPS_DOTS), is_last);
        if quirks.has(Quirks::SPLITS_DECODED) {
            decoded
                .split(|byte| matches!(byte, b'/' | b'\\'))
                .for_each(|piece| add(piece.to_vec().into()));
        } else {
            add(decoded);
        }
    }
    segments
}

fn push<'a>(segments: &mut Reading<'a>, segment: Cow<'a, [u8]>, keeps_dots: bool, is_last: bool) {
    match &*segment {
        b"" => {}
        b"." if !(keeps_dots && is_last) => {}
        b".." if !keeps_dots => drop(segments.pop()),
        _ => segments.push(segment),
    }
}

type Same = fn(&[u8], &[u8]) -> bool;

fn exactly(literal: &[u8], segment: &[u8]) -> bool {
    literal == segment
}

/// Express and ASP.NET ignore case, and Rails takes `/compact.json` for `/compact`.
fn loosely(literal: &[u8], segment: &[u8]) -> bool {
    segment.split_at_checked(literal.len()).is_some_and(|(stem, suffix)| {
        stem.eq_ignore_ascii_case(literal) && matches!(suffix, [] | [b'.', ..])
    })
}

fn fit(route: &Route, reading: &Reading<'_>, extent: Extent, same: Same) -> Option<Parameters> {
    let open_ended =
        extent == Extent::Prefix || matches!(route.segments.last(), Some(Segment::Rest(_)));
    if reading.len() < route.segments.len() || reading.len() > route.segments.len() && !open_ended {
        return None;
    }
    let mut values = Vec::new();
    for (index, (pattern, segment)) in route.segments.iter().zip(reading).enumerate() {
        match pattern {
            Segment::Literal(literal) if same(literal.as_bytes(), segment) => {}
            Segment::Literal(_) => return None,
            Segment::Parameter(_) => values.push(segment.to_vec()),
            Segment::Rest(_) => values.push(reading[index..].join(&b'/')),
        }
    }
    Some(Parameters(values))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(raw: &str, extent: Extent) -> Result<Option<Vec<u8>>, Code> {
        let segments = vec![Segment::Literal("accounts".into()), Segment::Parameter("id".into())];
        let route = Route { method: None, segments };
        let found = Path::new(raw)
            .find([(0, &route)].into_iter(), extent)
            .map_err(|refusal| refusal.code)?;
        Ok(found.map(|(_, parameters)| parameters.get(&route, "id").unwrap().to_vec()))
    }

    #[test]
    fn every_spelling_that_a_framework_accepts_gives_the_same_key() {
        for raw in [
            "/accounts/a",
            "/accounts/%61",
            "/%61ccounts/a",
            "//accounts//a/",
            "/./accounts/./a",
            "/x/../accounts/a",
            "/x/%2e%2e/accounts/a",
            "/ACCOUNTS/a",
            "/accounts;v=1/a",
            "/accounts%2Fa",
            "/accounts\\a",
        ] {
            assert_eq!(account(raw, Extent::Whole), Ok(Some(b"a".to_vec())), "{raw}");
        }
    }

    #[test]
    fn a_path_with_two_meanings_is_refused() {
        for raw in ["/accounts/a/../b", "/accounts/a%2Fb", "/accounts/a;b", "/accounts/a%2F..%2Fb"]
        {
            assert_eq!(account(raw, Extent::Prefix), Err(Code::AmbiguousRequest), "{raw}");
        }
    }

    #[test]
    fn dots_that_a_framework_would_take_for_a_key_are_matched() {
        assert_eq!(account("/accounts/..", Extent::Whole), Ok(Some(b"..".to_vec())));
        assert_eq!(account("/accounts/.", Extent::Whole), Ok(Some(b".".to_vec())));
    }

    #[test]
    fn other_paths_do_not_match() {
        for raw in ["/", "/accounts", "/accounts/a/b", "/accountsx/a"] {
            assert_eq!(account(raw, Extent::Whole), Ok(None), "{raw}");
        }
    }
}
