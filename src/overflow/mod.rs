//! Jobs that go to a durable store when the pool is full, and come back when it has room.
//!
//! This module needs the feature `overflow`.
//!
//! ```
//! use std::time::Duration;
//! use ctlpool::ThreadPool;
//! use ctlpool::overflow::FileStore;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Email { to: String }
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("emails.redb");
//! let pool = ThreadPool::fixed(4)?;
//! let emails = pool.overflow_to(FileStore::open(path)?).start(|email: &Email, attempt| {
//!     println!("{} goes to {}", attempt.id, email.to);
//!     Ok(())
//! })?;
//!
//! emails.send(Email { to: "user@example.com".into() })?;
//! assert!(emails.shutdown(Duration::from_secs(10)).unstored.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A stored job runs at least once. A job that went to the pool is only in memory, and is lost in a
//! crash like any queued task, unless the layer [stores every job
//! first](OverflowBuilder::store_first). `docs/overflow.md` describes all of the guarantees and
//! settings.

// # Overview for maintainers
//
// A *layer* is one running `Overflow`: a handler, a store, and the state between them. A job takes
// one of two paths:
//
// - The pool has a free permit (the right of one unfinished task to be in the pool). The job goes
//   into the layer's *backlog*, and the pool gets a *runner*, a task that runs whichever job is
//   next in the backlog. Such a job is *fresh*: it has never been stored.
// - The pool is full. The job is encoded as JSON and goes into the *outbox*, from which the
//   *writer* thread writes it to the store. Later the *reader* thread takes it out as a *delivery*,
//   waits for a permit, and adds it to the backlog with a runner of its own. When the job has run,
//   the reader *settles* the delivery: it tells the store to remove it.
//
// A job that fails goes through the outbox too, as a retry or as a dead letter.
//
// Each row imports only from the rows below it.
//
// | part | holds |
// |---|---|
// | `builder`, `owner`, `metrics` | how a layer is configured, started, shut down and observed |
// | `send/` | the user's handle, receipts, and the writer thread |
// | `run/` | runners, and the reader thread |
// | `state/` | all that senders, workers and the two threads share |
// | `codec`, `unstored` | jobs as JSON, and the error that returns a job to its sender |
// | `store/` | the `Store` trait, the file store and the RabbitMQ store |
// | `notify`, `backoff` | helpers that know nothing of jobs |
//
// Only the writer thread calls `Store::put`. Only the reader thread takes deliveries, settles them
// and closes the store. So a write that is stuck never holds up the jobs that are stored already.

#![forbid(unsafe_code)]

mod backoff;
mod builder;
mod codec;
#[cfg(feature = "metrics")]
mod metrics;
mod notify;
mod owner;
mod run;
mod send;
mod state;
mod store;
mod unstored;

pub use builder::OverflowBuilder;
pub use codec::Storable;
pub use owner::{Overflow, Unfinished};
pub use send::{DeadLetter, OverflowHandle, OverflowStats, Place, Receipt, Sent};
pub use state::{Attempt, HandlerResult};
pub use store::{
    Delivery, FileStore, JobId, Record, Shelf, Store, StoreError, StoreErrorKind, Taken, Verdict,
};
#[cfg(feature = "rabbitmq")]
pub use store::{RabbitMq, RabbitMqBuilder};
pub use unstored::{Cause, Unstored};
