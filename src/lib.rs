//! Picket holds leases for an application and fences its writes. ARCHITECTURE.md is the map.

pub mod admin;
pub mod cli;
pub mod clock;
pub mod config;
pub mod demo;
pub mod exec;
pub mod fence;
pub mod gate;
pub mod http;
pub mod intercept;
pub mod metrics;
pub mod ownership;
mod procfs;
pub mod random;
pub mod request;
pub mod sidecar;
pub mod sql;
pub mod store;
pub mod tls;
pub mod verify;
mod wait;

// Tests that reach inside the crate. No ordinary build has them, or the simulation's clock.
#[cfg(any(test, feature = "fuzz"))]
extern crate self as picket;
#[cfg(any(test, feature = "fuzz"))]
#[path = "../tests/fuzz/properties/mod.rs"]
pub mod properties;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
#[cfg(any(test, feature = "fuzz"))]
#[allow(dead_code, unused_imports, reason = "tests/it uses the rest")]
#[path = "../tests/it/ownership/world/mod.rs"]
mod world;
