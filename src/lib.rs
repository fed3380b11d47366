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

// The simulation is among the unit tests, so that no other build has its clock or its way in.
#[cfg(test)]
extern crate self as picket;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
