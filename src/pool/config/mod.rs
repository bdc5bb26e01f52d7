//! A pool's settings.
//!
//! [`Settings`] holds those that are fixed when the pool is built, and anyone may read it.
//! [`LiveConfig`] holds the [`Config`], which can be replaced while the pool runs. A reader never
//! waits for a writer, and every new `Config` is checked by the same rules as the first.

mod choices;
mod error;
mod factory;
mod fixed;
mod live;
mod placement;
mod values;
mod versioned;
mod when_full;

pub use choices::{Growth, Idle, Queue};
pub use error::BuildError;
pub(crate) use error::require;
pub use factory::NewThread;
pub(super) use factory::{Factory, Spawn, Wrapper};
pub(super) use fixed::{Hooks, Settings};
pub(super) use live::LiveConfig;
pub(super) use placement::Placement;
pub use values::Config;
pub(super) use values::IdleConfig;
pub use when_full::{CustomPolicy, WhenFull};
