//! What a submitter does.
//!
//! Every way to submit a task ends in one function, `Submission::execute`, in `execute`.
//!
//! | file | job |
//! |---|---|
//! | `calls`, `options` | the public calls, which only describe a [`Submission`] |
//! | `batch` | `execute_all`, which acquires many permits at once |
//! | `execute` | a permit and the three steps; and the policies, for when there is no permit |
//! | `submission` | the ways to hand a job over: to a slot, to the queue, to a worker or a policy |
//! | `room` | waiting for a permit, unless that would be a deadlock |
//! | `reply` | the difference between `execute` and `submit`: whether a handle is kept |
//!
//! A job keeps its own type until the moment that it is handed over. So on the fast path it is
//! written straight into the queue, and a refusal gives the same value back.

mod batch;
mod calls;
mod execute;
mod options;
mod reply;
mod room;
mod submission;

pub use options::TaskOptions;
pub(super) use reply::{NoHandle, Reply, WithHandle};
#[cfg(feature = "overflow")]
pub(super) use room::await_room;
pub(super) use room::{wait_for_room, wait_for_room_while};
pub(super) use submission::{Options, Submission, refusal};
