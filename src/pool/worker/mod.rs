//! One worker thread, from its start to its end.
//!
//! `start` runs on whichever thread needs a new worker. The new thread then lives in `run`: it pops
//! a task, runs it between the hooks, gives back its permit, and pops the next. When the queue is
//! empty it turns to `idle`, which decides whether it spins, sleeps or retires.
//!
//! `host` serves the handles of this pool's tasks. It stands here because a worker that joins a
//! queued task runs that task itself.
//!
//! A worker's own state is private to its thread. It changes the pool only through the methods of
//! the pool's parts.

mod host;
mod idle;
mod run;
mod start;

pub use run::should_stop;
pub(super) use start::{
    FirstTask, NotStarted, start_idle_worker, start_idle_workers, start_worker,
};
