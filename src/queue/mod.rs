//! The queue in which accepted tasks wait for a worker.
//!
//! It has no bound of its own: the pool gives a task a permit before the task gets here. It wakes
//! nobody either, so whoever adds a task must do that.
//!
//! Each part builds on those below it.
//!
//! | part | type | what it adds |
//! |---|---|---|
//! | `task_queue` | `TaskQueue` | priorities and shards, each of which is a lane |
//! | `keyed` | `Keyed` | order by a user's key, in a map behind a mutex |
//! | `lane` | `Lane` | compaction, which removes dead tasks from behind live ones |
//! | `ring` | `DualRing`, `Ring` | first in, first out, without a lock |
//! | `shards` | `UsedShards` | which shard a thread uses |
//!
//! The pool uses `TaskQueue`. `Completions` and the overflow layer use a bare `Ring`.
//!
//! # Terms
//!
//! - A *location* says where a task was put, so that its handle can find the entry again.
//! - A *tombstone* is an entry whose task was claimed by its handle, for a cancel or a join. It
//!   stays until it is popped, by a worker or a compaction.
//!
//! # Who may touch what
//!
//! - Any thread may push, pop, look and mark tombstones, at any time.
//! - For each shard, one thread at a time may call `reserve_slot` and fill the slot, and `close`
//!   must come after. Memory safety depends on this. The pool ensures it with its producer tokens.
//! - One thread at a time may call `compact`, and never during or after `close`. The pool ensures
//!   this with a mutex.

mod shards;

pub(crate) mod ring;

mod keyed;
mod lane;

mod task_queue;

pub(crate) use lane::{Purpose, Rivals};
pub(crate) use ring::NoTask;
pub(crate) use shards::{UsedShards, thread_number};
pub(crate) use task_queue::{Cursor, Order, Reserved, TaskQueue};
