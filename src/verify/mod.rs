//! Proves the declared requirements from the declared facts.

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Report {}
