//! What a pool's owner and operators do: build it, resize it, watch it and end it.
//!
//! | file | job |
//! |---|---|
//! | `builder` | collects the settings, and puts the pool's parts together |
//! | `owner` | [`ThreadPool`], whose drop ends the pool |
//! | `reconfigure` | changes a running pool, and starts workers ahead of their tasks |
//! | `lifecycle` | waits for an idle pool, and shuts a pool down |
//! | `stats`, `metrics` | read the pool's figures |
//!
//! These calls may take locks, but none that a submit, a pop or a completion needs, except in a
//! keyed queue or to start a worker.

mod builder;
mod lifecycle;
#[cfg(feature = "metrics")]
mod metrics;
mod owner;
mod reconfigure;
mod stats;

pub use builder::Builder;
pub use lifecycle::Leftovers;
pub use owner::ThreadPool;
pub use stats::Stats;
