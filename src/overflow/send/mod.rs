//! The sending side: the calls that users make, and how a job gets into the store.
//!
//! - `handle` tries the pool first. If that has no room, it encodes the job and adds it to the
//!   outbox.
//! - `receipt` is how a sender waits for the result of that write, or takes its job back after a
//!   time-out.
//! - `writer` is the thread that writes the outbox to the store in batches, and retries writes that
//!   fail.
//! - `dead_letters` has the handle's calls to list, resend and delete dead letters.
//!
//! Any number of threads may send at once. Only the writer thread calls `Store::put`, so a sender
//! can always stop waiting. The calls for dead letters are the only ones that use the store on the
//! caller's own thread.

mod dead_letters;
mod handle;
mod receipt;
mod writer;

pub use dead_letters::DeadLetter;
pub use handle::{OverflowHandle, OverflowStats};
pub use receipt::{Place, Receipt, Sent};
pub(super) use writer::StoreWriter;
