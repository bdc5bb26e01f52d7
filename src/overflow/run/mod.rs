//! The running side: how jobs get from the store into the pool, and how they run there.
//!
//! - `runner` is the task that the pool holds for each job in the backlog. On a worker it takes the
//!   next job and calls the handler. If the job fails, it puts a retry or a dead letter in the
//!   outbox.
//! - `reader` is the thread that takes deliveries from the store, gets a permit for each, and adds
//!   it to the backlog. It also settles deliveries: it tells the store which to remove and which to
//!   take back.
//!
//! Whoever adds a job to the backlog must then submit one `JobRunner`, and must call `Layer::evict`
//! if the pool refuses it. Runners never call the store: they leave writes for the writer thread
//! and tags for the reader thread, so a slow store never blocks a worker.

mod reader;
mod runner;

pub(super) use reader::StoreReader;
pub(super) use runner::{JobRunner, LayerRef};
