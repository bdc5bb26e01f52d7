//! The lock-free rings. Each file builds on those below it.
//!
//! | file | type | what it adds |
//! |---|---|---|
//! | `dual` | `DualRing` | one order across a single-producer ring and a shared one |
//! | `single` | `SingleProducerRing` | pushes by plain stores, for one producer at a time |
//! | `elastic` | `ElasticRing` | a spill for a large backlog, which is freed afterwards |
//! | `shared` | `Ring` | growth |
//! | `segment` | `Segment` | the algorithm for any number of threads, at a fixed size |
//! | `chain`, `slots` | `Chain`, `Slots` | a list of segments, and the memory of one |
//! | `slot`, `entry` | `Slot`, `Entry` | one cache line, which holds an entry and a cell |
//! | `reclaim` | `Reclaimable` | freeing memory that other threads may be about to use |
//!
//! # Terms
//!
//! - A *cell* stores one task. The *entry* beside it is an atomic word that publishes the task.
//! - A *position* counts the pushes to a segment, and its low bits select the slot. A *lap* is as
//!   many positions as the segment has slots. A *sequence number* is a position in a whole chain.
//! - A *seal* ends a segment, because the ring has grown or has been closed.
//!
//! # Who may touch what
//!
//! - Any thread may push, pop, look and mark tombstones, at any time.
//! - One thread at a time may call `reserve_slot` and fill the slot, and `close` must come after.
//!   Memory safety depends on this. The pool ensures it with its producer token.
//! - A cell has one owner at a time: first the producer that fills it, then its entry, and last the
//!   consumer that wins the task.

mod chain;
mod dual;
mod elastic;
mod entry;
mod reclaim;
mod segment;
mod shared;
mod single;
mod slot;
mod slots;
#[cfg(all(test, not(feature = "test-facade")))]
mod tests;

pub(crate) use dual::{DualRing, RingSizes};
pub(crate) use elastic::ElasticRing;
pub(crate) use shared::{NoTask, Ring};
pub(crate) use single::{HeadHint, ReservedSlot};
pub(crate) use slot::Popped;
