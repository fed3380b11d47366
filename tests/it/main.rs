//! Every integration test, in one binary so that it is linked once.

mod exec;

mod intercept;

mod config;

mod ownership;

mod sidecar;

mod sql;

mod faults;

mod gate;

mod stores;

mod support;

mod traffic;

mod verify;
