//! Names for values in a request.

use std::fmt;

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
