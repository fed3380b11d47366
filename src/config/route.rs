//! Route patterns, such as `PUT /accounts/{account}`.

use http::Method;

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
