//! Every integration test, in one binary so that it is linked once.

mod config;
mod exec;
mod faults;
mod gate;
mod intercept;
mod links;
mod mistakes;
mod ownership;
mod sidecar;
mod sql;
mod stores;
mod support;
mod traffic;
mod verify;
