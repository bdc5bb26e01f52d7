//! Admission: is there room for one more task?
//!
//! Every unfinished task holds one of `max + capacity` permits. A submitter acquires a permit
//! before anything else, so "full" has an exact answer, which does not depend on whether a worker
//! happens to be awake, starting or retiring.
//!
//! A permit is held, in turn, by
//!
//! 1. a submitter, in the [`Grant`] that its CAS has won. That may also hold the producer token,
//!    for the fast path. Any slower path takes out a [`Permit`]. Both give back what they hold if
//!    they are dropped;
//! 2. the task, once it is in the queue or with a new worker. The submitter then calls `spend`;
//! 3. nobody, once the worker that ran the task calls `complete`, or once whoever ended the task
//!    in another way calls `release`.
//!
//! | file | job |
//! |---|---|
//! | `permits` | [`Admission`], through which the rest of the pool reaches all of this |
//! | `counter` | counts the permits without a lock |
//! | `turn` | one submitter's wait for a permit |
//! | `waiters`, `ticket` | all who wait for one, and whose turn it is |
//! | `wait_queue` | keeps the futures among them in order, and passes over unpolled ones |
//! | `headroom` | lets waiters into a pool that stays overfull |
//! | `idle` | those who wait for all permits to be free |

mod counter;
mod headroom;
mod idle;
mod permits;
mod ticket;
mod turn;
mod wait_queue;
mod waiters;

pub(super) use counter::{MANY_CPUS, ProducerToken};
pub(super) use permits::{Admission, Grant, Permit, PoolView};
pub(crate) use ticket::Ticket;
pub(super) use turn::{WaitLimits, await_permit, block_for_permit};
