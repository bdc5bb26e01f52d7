//! The pool. Start reading at `submit/execute.rs`, and then `worker/run.rs`.
//!
//! A submitter takes a *permit*, of which there are `max + capacity`, and then gives its task to a
//! new worker or to the queue. A worker pops the task, runs it, and gives the permit back.
//!
//! `shared::Pool` holds the state: the queue, the `Reporter` that counts outcomes, and the parts
//! below. Whatever can change is private to its part, and only that part's methods change it.
//!
//! | part | owns |
//! |---|---|
//! | `config` | the settings, and the rules that they obey |
//! | `admission` | the permits, and everyone who waits for one, or for all to be free |
//! | `worker_set` | the control word (`ctl`), the threads, the sleepers and the wake rule |
//! | `dead_tasks` | the count of tombstones, and the earliest deadline of a queued task |
//! | `due_time` | the times for which a trim and a sweep of the queue are planned |
//! | `recycler` | the empty boxes of large jobs |
//!
//! Above the state stands what each kind of thread does with it. None of these keeps shared state.
//!
//! | part | run by |
//! |---|---|
//! | `upkeep` | the spawner and the alarm thread, which trim and sweep the queue |
//! | `worker` | a worker, from its start to its end |
//! | `submit` | a submitter |
//! | `control` | whoever builds, resizes, watches or ends the pool |
//! | `layer_api` | timers, scopes, bulk calls and overflow |
//!
//! A module imports only those that are declared before it, with one exception that the public API
//! dictates: a `PoolHandle` holds a `WhenFull`, whose custom policy takes a `PoolHandle`.
//! `admission` asks a few questions of the parts above it, through its trait `PoolView`, which
//! `view` answers.

mod ctl;

mod config;
mod rejected;

mod admission;
mod recycler;

mod worker_set;

mod dead_tasks;
mod due_time;

mod shared;

mod upkeep;
mod view;

mod worker;

mod submit;

mod control;
mod layer_api;

pub(crate) use admission::Ticket as WaitTicket;
#[cfg(feature = "overflow")]
pub(crate) use config::require;
pub use config::{BuildError, Config, CustomPolicy, Growth, Idle, NewThread, Queue, WhenFull};
pub use control::{Builder, Leftovers, Stats, ThreadPool};
pub use ctl::RunState;
pub(crate) use layer_api::{Reservation, pool_of_this_thread};
pub use rejected::{RejectReason, Rejected, SubmitError};
pub use shared::PoolHandle;
pub use submit::TaskOptions;
pub use worker::should_stop;
pub(crate) use worker_set::PoolId;
