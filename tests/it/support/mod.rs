//! What the tests share.

pub mod store;

pub mod http;
pub mod nginx;
pub mod picket;
pub mod process;
pub mod resource;
pub mod wait;

pub mod servers;
