//! The pool. `execute` is the place to start reading.

#![forbid(unsafe_code)]

// Parts that know nothing of the whole.
mod ctl;
mod factory;
mod hooks;
mod insider;
mod places;
mod rejected;
mod roster;
mod settings;
mod stats;

// The state that they make up, and what happens to it.
mod execute;
mod host;
mod idle;
mod lifecycle;
mod policy;
mod shared;
mod start;
mod submit;
mod worker;

// How a pool is made and owned.
mod build_error;
mod builder;
mod owner;

pub use build_error::BuildError;
pub use builder::Builder;
pub use ctl::RunState;
pub use factory::NewThread;
pub use owner::{Leftovers, ThreadPool};
pub use policy::{CustomPolicy, WhenFull};
pub use rejected::{RejectReason, Rejected, SubmitError};
pub use settings::{Growth, Idle, Queue};
pub use shared::PoolHandle;
pub use stats::Stats;
pub use worker::should_stop;
