//! The submitter's end of a task: to wait for it, to take its outcome, or to cancel it.
//!
//! A worker that waits for a task of its own pool may be the only thread that could run it. What it
//! does about that depends on the kind of wait, which is a [`Wait`]:
//!
//! - An untimed join takes the task out of the queue, and runs it on the worker's own stack.
//! - A timed join must keep its limit, and a poll must return, so neither runs the task. They ask
//!   the pool for a *stand-in*: a temporary thread that runs the task if no worker takes it.
//!
//! `public` has [`TaskHandle`], and the waiting itself. `task_ref` finds the task, wherever it has
//! been forwarded to, and takes it out of its queue.

mod public;
mod task_ref;

pub use public::TaskHandle;
pub(crate) use task_ref::Wait;
