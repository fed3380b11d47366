//! What the tests share.
#![allow(dead_code, reason = "a toolbox: not every tool has a user at all times")]

pub mod store;

pub mod http;
pub mod nginx;
pub mod picket;
pub mod process;
pub mod resource;
pub mod wait;

pub mod servers;
