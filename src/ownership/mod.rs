//! Who holds which shard: the lease protocol, its driver, and what the data path sees of them.

pub mod records;
mod table;
mod tenure;

pub use table::{Event, Lease, Ownership, Peer, Placement, Session, Stance};
pub use tenure::{Deadline, Reason, Tenure, Work};
