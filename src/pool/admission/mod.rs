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
//! `counter` counts the permits without a lock. `waiters` has the threads and futures that wait for
//! one, and `wait_queue` keeps those futures in order. `idle` has those who wait for all permits to
//! be free. Only [`Admission`] touches them.

mod counter;
mod idle;
mod permits;
mod wait_queue;
mod waiters;

pub(super) use counter::{MANY_CPUS, ProducerToken};
pub(super) use permits::{Admission, Grant, Permit, PoolView};
