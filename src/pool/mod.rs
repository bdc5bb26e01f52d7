//! The pool. `execute` is the place to start reading.

// Parts that know nothing of the whole.
mod build_error;
mod ctl;
mod factory;
mod flood;
mod hooks;
mod husks;
mod insider;
mod live;
mod patience;
mod placement;
mod places;
mod rejected;
mod roster;
mod settings;
mod stats;
mod turnstile;
mod when_full;

// The state that they make up, and what happens to it.
mod batch;
mod config;
mod dead;
mod execute;
mod express;
mod host;
mod idle;
mod layers;
mod lifecycle;
mod limits;
mod observing;
mod options;
mod policy;
mod reconfigure;
mod reply;
mod room;
mod shared;
mod start;
mod submit;
mod terms;
mod worker;

// How a pool is made and owned.
mod builder;
mod owner;

pub use build_error::BuildError;
#[cfg(feature = "overflow")]
pub(crate) use build_error::require;
pub use builder::Builder;
pub use config::Config;
pub use ctl::RunState;
pub use factory::NewThread;
pub(crate) use layers::Reservation;
pub use lifecycle::Leftovers;
pub use options::TaskOptions;
pub use owner::ThreadPool;
pub use rejected::{RejectReason, Rejected, SubmitError};
pub use settings::{Growth, Idle, Queue};
pub use shared::PoolHandle;
#[cfg(feature = "overflow")]
pub(crate) use stats::EventCount;
pub use stats::Stats;
pub use when_full::{CustomPolicy, WhenFull};
pub use worker::should_stop;
