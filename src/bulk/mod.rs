//! Submitting many tasks and waiting for their outcomes.
//!
//! - `invoke` has the pool's calls that run a whole batch and wait for it.
//! - `completions` has [`Completions`], which hands out outcomes in the order in which tasks
//!   finish.
//! - `window` has the collection in which a `Completions` keeps the tasks that it waits for. Only
//!   the owner of the `Completions` touches it.

#![forbid(unsafe_code)]

mod completions;
mod invoke;
mod untried;
mod window;

pub use completions::Completions;
pub use invoke::InvokeError;
