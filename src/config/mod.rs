//! The config file: its loading, its diagnostics, and the checked settings that result.

mod reference;
mod route;
mod settings;

pub use reference::Reference;
pub use route::{Route, Segment};
pub use settings::*;
