//! The state that senders, workers and the writer and reader threads share.
//!
//! `Layer` is the root, and all of them reach it through an `Arc`. It holds the settings, the
//! handler and the store, and these queues:
//!
//! | queue | holds | filled by | emptied by |
//! |---|---|---|---|
//! | `Backlog` | jobs that have a permit in the pool | senders, the reader | runners |
//! | `Outbox` | writes that the store has not confirmed | senders, runners | the writer |
//! | `Settlements` | tags of deliveries to remove or give back | runners | the reader |
//!
//! Jobs can also be taken back. A shutdown empties the backlog and the outbox, the reader withdraws
//! deliveries that have not started, and a sender that times out withdraws its own write. A sender
//! waits for the result of its write on a `Oneshot`.
//!
//! Each queue keeps its lock private, and is used only through methods. This module starts no
//! thread and submits no task to the pool.

mod backlog;
mod flag;
mod layer;
mod oneshot;
mod outbox;

pub(super) use backlog::{Fresh, NextJob, RunOutcome};
pub use layer::{Attempt, HandlerResult};
pub(super) use layer::{BackgroundThread, Layer, LayerSettings, Settlements};
pub(super) use oneshot::Oneshot;
pub(super) use outbox::{BufferSize, OutboxStage, Source};
