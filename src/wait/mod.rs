//! Ways for a thread or a future to wait, none of which makes the waking side take a lock.
//!
//! Nothing here knows about tasks or pools. The caller supplies the condition, as a closure.
//!
//! # Layers
//!
//! | file | types | job | builds on |
//! |---|---|---|---|
//! | `list` | `WaitList`, `WaiterSlot` | any number of sleeping waiters | `waker` |
//! | `waker` | `WakerCell` | one sleeping waiter | `deadline` |
//! | `park_token` | `ParkToken` | keeps a wait inside a poll from losing the executor's wake-up | |
//! | `spin` | `Spinner`, `Backoff` | short waits without sleeping | `deadline`, `costs` |
//! | `deadline` | `Deadline`, `Moment`, `Stopwatch` | time that never overflows | |
//! | `costs` | | what a transfer, a switch, a wake and a time slice take | |
//!
//! # Who may touch what
//!
//! - A `WakerCell` serves one waiter at a time. Any thread may wake it, after making the waiter's
//!   condition true.
//! - A waiter on a `WaitList` claims a `WaiterSlot`, and holds it until it drops it. Only the
//!   holder sets the slot's `asleep` bit and registers in the slot's `WakerCell`. The holder or any
//!   waker may clear the bit.
//! - Any thread may count or wake the sleepers of a `WaitList`. It must issue a `SeqCst` fence
//!   between changing the condition and doing so, or a wake-up can be lost. `list` explains why.
//! - The types of `spin` and `deadline` are plain values, which threads do not share.

pub(crate) mod costs;
mod deadline;
mod list;
mod park_token;
mod spin;
mod waker;

pub(crate) use deadline::{Deadline, Moment, Stopwatch};
pub(crate) use list::{WaitList, WaiterSlot};
pub(crate) use park_token::ParkToken;
pub(crate) use spin::{Backoff, Spinner};
pub(crate) use waker::WakerCell;
