//! Route patterns, such as `PUT /accounts/{account}`.

use std::fmt;
use std::str::FromStr;

use http::Method;
use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// `None` matches every method.
    pub method: Option<Method>,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    /// Percent-decoded, and never empty.
    Literal(String),
    /// `{name}`: any one segment.
    Parameter(String),
    /// `{*name}`, last only: one segment or more.
    Rest(String),
}

impl Route {
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal(_) => None,
            Segment::Parameter(name) | Segment::Rest(name) => Some(&**name),
        })
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "this is not a route; write it as in `PUT /accounts/{account}`";
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] | ["*", path] => (None, path),
            [method, path] => (Some(method.to_ascii_uppercase()), path),
            _ => return Err(FORM.into()),
        };
        // A route with a misspelt method would guard nothing.
        const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE SEARCH \
            REPORT LINK UNLINK MERGE COPY MOVE LOCK UNLOCK MKCOL MKCALENDAR PROPFIND PROPPATCH";
        if let Some(method) = method.as_deref().filter(|m| !METHODS.split(' ').any(|k| k == *m)) {
            let help = super::diagnostic::nearest("method", method, METHODS.split(' ').take(7));
            return Err(format!("unknown method `{method}`; {help}"));
        }
        let method = method.map(|method| method.parse()).transpose().map_err(|_| FORM)?;
        let segments = path.strip_prefix('/').ok_or(FORM)?.split('/').filter(|s| !s.is_empty());
        let route = Self { method, segments: segments.map(segment).collect::<Result<_, _>>()? };

        if route.segments.iter().rev().skip(1).any(|segment| matches!(segment, Segment::Rest(_))) {
            return Err("`{*NAME}` takes the rest of the path; put it last".into());
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = route.parameters().find(|name| !seen.insert(*name)) {
            return Err(format!("the route has `{{{name}}}` twice; rename one"));
        }
        Ok(route)
    }
}

fn segment(text: &str) -> Result<Segment, String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    if let Some(name) = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
        match name.strip_prefix('*') {
            Some(name) if is_name(name) => return Ok(Segment::Rest(name.into())),
            None if is_name(name) => return Ok(Segment::Parameter(name.into())),
            _ => {}
        }
    }
    // Other routers' wildcards would be taken literally here, and the route would guard nothing.
    if text.contains(['{', '}', '*', '<']) || text.starts_with(':') {
        return Err(format!(
            "`{text}` is not a segment of a route; \
             write `{{NAME}}` for one whole segment, or `{{*NAME}}` for all the rest"
        ));
    }
    if text.contains(['?', '#']) {
        return Err("a route is a path alone; remove the query".into());
    }
    match percent_decode_str(text).decode_utf8() {
        Ok(literal) if literal != "." && literal != ".." => Ok(Segment::Literal(literal.into())),
        _ => Err(format!("`{text}` matches no request; write the path in its plain form")),
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = &self.method {
            write!(f, "{method} ")?;
        }
        if self.segments.is_empty() {
            return f.write_str("/");
        }
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Literal(text) => write!(f, "/{text}"),
            Segment::Parameter(name) => write!(f, "/{{{name}}}"),
            Segment::Rest(name) => write!(f, "/{{*{name}}}"),
        })
    }
}
