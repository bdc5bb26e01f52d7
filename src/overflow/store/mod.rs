//! Durable storage for jobs: the `Store` trait, and its two implementations.
//!
//! - `interface` has the trait, and the types that pass through it.
//! - `id` has `JobId`, which names a job in every store.
//! - `file` is a store in one redb file.
//! - `rabbitmq` is a store in a RabbitMQ queue.
//!
//! A store holds records of opaque bytes. It hands a record out as a *delivery*, and keeps it until
//! that delivery is *settled*, so a crash between the two makes the job run again and does not lose
//! it.
//!
//! A store knows nothing of the pool, the job's type or the layer's state. Once it has been built,
//! the layer uses it only through the trait, whose docs say which thread calls which method.

mod file;
mod id;
mod interface;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;

pub use file::FileStore;
pub use id::JobId;
pub(super) use id::{IdSource, next_serial};
pub use interface::{Delivery, Record, Shelf, Store, StoreError, StoreErrorKind, Taken, Verdict};
#[cfg(feature = "rabbitmq")]
pub use rabbitmq::{RabbitMq, RabbitMqBuilder};
