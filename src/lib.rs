//! Java's `ThreadPoolExecutor` for Rust, without the locks.
//!
//! ```
//! use std::time::Duration;
//! use ctlpool::{Queue, ThreadPool, WhenFull};
//!
//! let pool = ThreadPool::builder()
//!     .name("bank")
//!     .core_threads(2)
//!     .max_threads(5)
//!     .keep_alive(Duration::from_secs(6))
//!     .queue(Queue::bounded(6))
//!     .when_full(WhenFull::CallerRuns)
//!     .build()?;
//!
//! pool.execute(|| println!("served"))?;
//! assert_eq!(pool.submit(|| 6 * 7)?.join()?, 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`ThreadPool`] comes from a [`Builder`] or a preset, and shuts down when it is dropped. Tasks
//! go in through its [`PoolHandle`], in three steps:
//!
//! 1. Below the core size, a new worker starts with the task.
//! 2. Otherwise the task joins the [`Queue`].
//! 3. If the queue is full, a new worker starts with the task, up to the max size.
//!
//! A pool therefore holds exactly `max + capacity` unfinished tasks. [`WhenFull`] decides what
//! happens to the next one. The exception is a submitter that must not wait, such as one of the
//! pool's own workers under [`WhenFull::Wait`], whose task is queued beyond the capacity.
//!
//! | for | see |
//! |---|---|
//! | priorities, keys and expiry | [`PoolHandle::task`] |
//! | timers | [`Scheduler`] |
//! | resizing a running pool | [`PoolHandle::reconfigure`] |
//! | batches | [`PoolHandle::execute_all`], [`PoolHandle::invoke_all`], [`Completions`] |
//! | async callers | [`PoolHandle::submit_async`] |
//! | tasks that borrow | [`PoolHandle::scope`] |
//! | workers on chosen CPUs | [`Builder::pin_to`], [`Builder::pin_each_to`] |
//!
//! # Features
//!
//! None is on by default, and none costs anything to a pool that does not use it.
//!
//! | feature | adds |
//! |---|---|
//! | `overflow` | the module `overflow`: jobs that go to a file when the pool is full, and back |
//! | `rabbitmq` | `overflow::RabbitMq`, a store that several processes share |
//! | `metrics` | `Builder::metrics` and `publish_metrics` |
//! | `tracing` | `Builder::tracing` |

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

/// Runs the code in the README and in the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($(#[$condition:meta])* $name:ident: $path:literal,)*) => {
            $($(#[$condition])* #[doc = include_str!($path)] mod $name {})*
        };
    }
    pages! {
        readme: "../README.md",
        guide: "../docs/guide.md",
        sizing: "../docs/sizing.md",
        latency: "../docs/latency.md",
        timers: "../docs/timers.md",
        migrating: "../docs/migrating.md",
        #[cfg(feature = "overflow")]
        overflow: "../docs/overflow.md",
        #[cfg(all(feature = "metrics", feature = "tracing"))]
        observability: "../docs/observability.md",
    }
}

mod bulk;
mod cpu;
mod global;
mod observe;
mod once_box;
#[cfg(feature = "overflow")]
pub mod overflow;
mod pool;
mod queue;
mod schedule;
mod scope;
mod stack;
mod sync;
mod task;
mod unwind;
mod wait;

pub use bulk::{Completions, InvokeError};
#[cfg(feature = "metrics")]
pub use observe::publish_metrics;
pub use pool::{
    BuildError, Builder, Config, CustomPolicy, Growth, Idle, Leftovers, NewThread, PoolHandle,
    Queue, RejectReason, Rejected, RunState, Stats, SubmitError, TaskOptions, ThreadPool, WhenFull,
    should_stop,
};
pub use schedule::{PeriodicHandle, Scheduler};
pub use scope::Scope;
pub use task::{Job, Panic, Task, TaskError, TaskHandle, is_stored_inline};
