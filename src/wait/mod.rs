//! Ways to wait, none of which makes the waking side take a lock.

mod deadline;
mod list;
mod spin;
mod waker;

pub(crate) use deadline::{Deadline, Moment, Stopwatch};
pub(crate) use list::{WaitList, WaiterSlot};
pub(crate) use spin::{Backoff, Spinner};
pub(crate) use waker::WakerCell;
