//! The lease stores: one suite that each must pass, and what is particular to each.

mod etcd;
mod faults;
mod kubernetes;
mod postgres;
mod sqlite;
mod suite;
mod throttling;
