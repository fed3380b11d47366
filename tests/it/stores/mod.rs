//! The lease stores: one suite that each must pass, and what is particular to each.

mod sqlite;
mod suite;
