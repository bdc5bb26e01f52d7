//! Timers, as a layer on any pool. One thread keeps the time, and the pool runs the tasks.
//!
//! Pending timers stand in a `heap`, which `timers` keeps behind one mutex. The `timer_thread`
//! sleeps until the first is due, reserves a permit in the pool, and only then takes the timer out
//! of the heap. So a timer that waits for room can still be cancelled. A `periodic` job sets its
//! next timer at the end of each run. `scheduler` has the public calls.
//!
//! Any thread may take the mutex, but none may run user code, or drop a timer, while it holds it.

#![forbid(unsafe_code)]

mod heap;
mod periodic;
mod scheduler;
mod timer_thread;
mod timers;

pub use periodic::PeriodicHandle;
pub use scheduler::Scheduler;
