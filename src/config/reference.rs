//! Names for values in a request.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    Path(String),
    Query(String),
    Header(HeaderName),
    /// The members that lead to a value in a JSON body.
    Body(Vec<String>),
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(name) => write!(f, "path.{name}"),
            Self::Query(name) => write!(f, "query.{name}"),
            Self::Header(name) => write!(f, "header.{name}"),
            Self::Body(members) => write!(f, "body.{}", members.join(".")),
        }
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (part, name) = text.split_once('.').unwrap_or_default();
        let named = !name.is_empty() && !name.contains([',', ' ']);
        let reference = named.then(|| match part {
            "path" => Some(Self::Path(name.into())),
            "query" => Some(Self::Query(name.into())),
            "header" => name.parse().ok().map(Self::Header),
            "body" => (name.split('.').map(|member| (!member.is_empty()).then(|| member.into())))
                .collect::<Option<_>>()
                .map(Self::Body),
            _ => None,
        });
        reference.flatten().ok_or_else(|| {
            format!(
                "`{text}` is not a reference to the input; \
                 write `path.NAME`, `query.NAME`, `header.NAME` or `body.A.B`"
            )
        })
    }
}
