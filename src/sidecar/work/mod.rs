//! The application's work, pinned to the tenure that admitted it: by context, or by process.

mod admission;
mod context;
mod invocation;
mod process;
mod queue;

pub use admission::{Admission, Admitted, Ask, MAX_WAIT};
pub use context::Contexts;
pub use invocation::{Invocation, Running};
pub use process::{Process, ProcessPass, Rejoiner, Use};
pub use queue::Limit;
