//! Who holds which shard: the lease protocol, its driver, and what the data path sees of them.

pub mod census;
mod driver;
pub mod protocol;
pub mod records;
pub(crate) mod report;
mod table;
mod tenure;

pub use driver::Driver;
pub use table::{Event, Lease, Ownership, Peer, Placement, Session, Stance};
pub use tenure::{Deadline, Reason, Tenure, Work};
