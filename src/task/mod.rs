//! Tasks: how they are stored, how they end, and how their outcomes reach their handles.
//!
//! A *job* is the user's closure, or other [`Job`]. A *task* is a job that has been given to a
//! pool. The queue holds every task as a [`RawTask`], in one of two forms:
//!
//! - From `execute`, the `RawTask` holds the job itself.
//! - From `submit`, the job lies in a heap `cell`. The `RawTask` holds one end of it, the
//!   [`Promise`], and the [`TaskHandle`] holds the other, the `Receiver`. A worker, a cancel and
//!   a join may all want the job, so they race for the cell's one [`Claim`].
//!
//! Whoever owns a `RawTask` or a `Claim` must end it with a function of `end`. Those catch every
//! panic, count the outcome in the pool's [`Reporter`], and resolve the handle. Only a cancel
//! counts and resolves its task itself.
//!
//! This module knows nothing of pools. A handle reaches its pool through the traits in `host`.

mod cell;
mod end;
mod error;
mod handle;
mod host;
mod job;
mod observed;
mod offer;
mod rank;
mod raw;
mod reporter;
mod stop;
mod unpooled;

pub(crate) use cell::{Claim, Exit, Forwarder, Promise};
pub(crate) use end::{abandon, run};
pub use error::{Panic, TaskError};
pub use handle::TaskHandle;
pub(crate) use handle::Wait;
pub(crate) use host::{
    Awaited, Ending, Executor, Host, Role, Runner, StopCallback, Tombstone, WaitGuard, Withdrawal,
};
pub use job::Job;
pub(crate) use observed::Observed;
pub(crate) use offer::{Location, Offer, RingId, RingPosition};
pub(crate) use rank::{Key, Rank};
pub use raw::is_stored_inline;
pub(crate) use raw::{EmptyBox, RawTask, Storage, VTable};
pub(crate) use reporter::{Counted, PanicHook, Reporter};
pub(crate) use stop::{StopChain, announce_stop, is_stop_requested, with_stop_signal};
pub use unpooled::Task;
