//! Tasks: how they are stored, and how their outcomes reach their handles.

mod cell;
mod error;
mod handle;
mod host;
mod job;
mod loose;
mod offer;
mod raw;
mod state;

pub(crate) use cell::{Cancelled, Claim, Promise, Receipt, Tracker, current_is_cancelled};
pub use error::{Panic, TaskError};
pub use handle::TaskHandle;
pub(crate) use host::Host;
pub use job::Job;
pub use loose::Task;
pub(crate) use offer::{Offer, Spot};
pub use raw::is_stored_inline;
pub(crate) use raw::{RawTask, Storage, VTable};
pub(crate) use state::{Remains, Verdict};
