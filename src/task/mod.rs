//! Tasks: how they are stored, and how their outcomes reach their handles.

mod cell;
mod empty_box;
mod error;
mod handle;
mod host;
mod job;
mod loose;
mod observed;
mod offer;
mod rank;
mod raw;
mod state;
mod storage;

pub(crate) use cell::{Cancelled, Claim, Promise, Receiver, Tracker, current_is_cancelled};
pub(crate) use empty_box::EmptyBox;
pub(crate) use error::Failure;
pub use error::{Panic, TaskError};
pub use handle::TaskHandle;
pub(crate) use host::Host;
pub use job::Job;
pub use loose::Task;
pub(crate) use observed::Observed;
pub(crate) use offer::{Location, Offer};
pub(crate) use rank::{Key, Rank};
pub use raw::is_stored_inline;
pub(crate) use raw::{RawTask, VTable};
pub(crate) use state::{Interest, Tombstone};
pub(crate) use storage::Storage;
