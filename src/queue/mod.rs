//! The queue in which accepted tasks wait for a worker.
//!
//! It has no bound of its own: the pool gives a task a permit before the task gets here. It wakes
//! nobody either, so whoever adds a task must do that. Only the queue for users' keys takes a lock.
//!
//! # Layers
//!
//! Each file builds on those below it.
//!
//! | file | type | what it adds |
//! |---|---|---|
//! | `ranked` | `TaskQueue` | priorities: one lane for each level, or a lane and a `Keyed` |
//! | `keyed` | `Keyed` | order by a user's key, in a map behind a mutex |
//! | `lane` | `Lane` | compaction, which removes tombstones from behind live tasks |
//! | `dual_ring` | `DualRing` | a fast path on which one producer needs only plain stores |
//! | `ring` | `Ring` | growth, as a chain of segments |
//! | `segment` | `Segment` | the lock-free first-in, first-out algorithm, at a fixed size |
//! | `slot` | `Slot` | one cache line, which holds an entry and a cell |
//! | `entry` | `Entry` | the layout of an entry's bits |
//!
//! The pool uses `TaskQueue`. `Completions` and the overflow layer use a bare `Ring`.
//!
//! # Terms
//!
//! - A *cell* stores one task. An *entry* is an atomic word that names a cell, and the order of the
//!   entries is the order of the queue.
//! - A *position* is the index of an entry in a segment. It keeps rising, and its low bits select
//!   the slot. A *lap* is as many positions as the segment has slots.
//! - A *seal* ends a segment, because the ring has grown or has been closed.
//! - A *location* says where a task waits, so that its handle can find the entry again.
//! - A *tombstone* is an entry whose task was claimed by its handle, for a cancel or a join. A ring
//!   cannot remove from its middle, so the entry stays until it is popped.
//!
//! # Who may touch what
//!
//! - Any thread may push, pop, look and mark tombstones, at any time.
//! - One thread at a time may call `reserve_slot` and fill the slot, and `close` must come after.
//!   Memory safety depends on this. The pool ensures it with its producer token.
//! - One thread at a time may call `compact`, and never during or after `close`. The pool ensures
//!   this with a mutex.
//! - A cell has one owner at a time: first the producer that fills it, then the entry that names
//!   it, and last the consumer that moves the head past that entry.

pub(crate) mod dual_ring;
mod entry;
mod keyed;
mod lane;
mod ranked;
pub(crate) mod ring;
mod segment;
mod slot;
#[cfg(all(test, not(feature = "test-facade")))]
mod tests;

pub(crate) use ranked::{Order, TaskQueue};
pub(crate) use ring::{NoTask, ReservedSlot};
pub(crate) use segment::TAIL_REFRESH_INTERVAL;
