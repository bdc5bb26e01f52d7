//! Timers, as a layer on any pool. One thread keeps the time, and the pool runs the tasks.

#![forbid(unsafe_code)]

mod heap;
mod periodic;
mod scheduler;
mod timer_thread;
mod timers;

pub use periodic::PeriodicHandle;
pub use scheduler::Scheduler;
