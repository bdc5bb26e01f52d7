//! A machine of many cores, simulated on one OS thread.
//!
//! Each simulated thread is a coroutine with a clock of its own. It takes `steps`, which the
//! `scheduler` puts in order of time. A `core` and the `directory` work out what each access to
//! memory costs. All chance comes from the seed, so a run can be replayed exactly.

mod access;
mod costs;
mod settings;

mod core;
mod directory;
mod prefetcher;
mod profile;
mod scheduler;

mod state;

mod heap;
mod meters;
mod steps;
mod storage;
mod threads;

pub(crate) use access::Kind;
pub(crate) use costs::{MS, NS, Time, US, from_duration};
pub(crate) use meters::{
    cpu_time_of_others, current_thread, now, settings, start_profile, take_profile, transfers,
};
pub(crate) use profile::Profile;
pub(crate) use settings::{Settings, Stalls};
pub(crate) use steps::{
    access, fence, futex_wait, futex_wake, pause, read_clock, spawn, work, yield_now,
};
pub(crate) use storage::{drop_locals, global, local};
pub(crate) use threads::run;
