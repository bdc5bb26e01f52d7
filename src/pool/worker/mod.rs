//! One worker thread, from its start to its end.
//!
//! `start` runs on whichever thread needs a new worker. The new thread then lives in `run`: it pops
//! a task, runs it between the hooks, gives back its permit, and pops the next. When the queue is
//! empty it turns to `idle`, which decides whether it spins, sleeps or retires.
//!
//! `host` serves the handles of this pool's tasks. It stands here because it must know whether the
//! caller is a worker. If a worker is blocked on a task that nobody takes, `blocked` gets it a
//! *stand-in*: a temporary thread that runs the task. `stand_in` has the state that those two
//! share, and `waits` what a worker keeps for such waits.
//!
//! A worker's own state is private to its thread. It changes the pool only through the methods of
//! the pool's parts.

mod blocked;
mod host;
mod idle;
mod run;
mod stand_in;
mod start;
mod waits;

pub(super) use run::Worker;
pub use run::should_stop;
pub(super) use start::{
    FirstTask, NotStarted, drop_error, start_idle_worker, start_idle_workers, start_worker,
};
