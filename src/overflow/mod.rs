//! Jobs that a full pool cannot lose: they overflow to a durable store, and come back.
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
//! A stored job runs at least once. A job that went to the pool is only in memory, and dies with a
//! crash like any queued task, unless the layer [stores every job
//! first](OverflowBuilder::store_first). `docs/overflow.md` has the whole account.

#![forbid(unsafe_code)]

// What a store is, and the two that there are.
mod file;
mod id;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod store;

// Parts that know nothing of the whole.
mod backlog;
mod bell;
mod codec;
mod outbox;
mod pause;
mod ticket;
mod unstored;

// The state that they make up, and who works on it.
mod dead_letters;
mod handle;
mod layer;
#[cfg(feature = "metrics")]
mod metrics;
mod reader;
mod receipt;
mod turn;
mod writer;

// How a layer is made and owned.
mod builder;
mod owner;

pub use builder::OverflowBuilder;
pub use codec::Storable;
pub use dead_letters::DeadLetter;
pub use file::FileStore;
pub use handle::{OverflowHandle, OverflowStats};
pub use id::JobId;
pub use layer::{Attempt, HandlerResult};
pub use owner::{Overflow, Unfinished};
#[cfg(feature = "rabbitmq")]
pub use rabbitmq::{RabbitMq, RabbitMqBuilder};
pub use receipt::{Place, Receipt, Sent};
pub use store::{Delivery, Record, Shelf, Store, StoreError, StoreErrorKind, Taken, Verdict};
pub use unstored::{Cause, Unstored};
