//! The settings that can change while a pool runs, and the rules that they must obey together.

use std::time::Duration;

use super::choices::{Growth, Idle, Queue};
use super::error::{BuildError, require};
use super::fixed::Settings;
use super::when_full::WhenFull;
use crate::pool::ctl::MAX_THREADS;
use crate::queue::Order;

/// The most levels that a priority queue can have.
const MOST_LEVELS: usize = 64;

/// A pool's [present settings](crate::PoolHandle::config), which
/// [`reconfigure`](crate::PoolHandle::reconfigure) can change. The [`Builder`](crate::Builder)
/// methods of the same names explain them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The core size.
    #[doc(alias = "getCorePoolSize", alias = "setCorePoolSize")]
    pub core_threads: usize,
    /// The max size.
    #[doc(alias = "getMaximumPoolSize", alias = "setMaximumPoolSize")]
    pub max_threads: usize,
    /// How long a surplus worker may be idle.
    #[doc(alias = "getKeepAliveTime", alias = "setKeepAliveTime")]
    pub keep_alive: Duration,
    /// Whether the keep-alive applies to core workers too.
    pub retire_core_threads: bool,
    /// The queue. Its capacity can change, but not its order or its number of levels.
    pub queue: Queue,
    /// The policy for a full pool.
    #[doc(alias = "setRejectedExecutionHandler")]
    pub when_full: WhenFull,
    /// What idle workers do.
    pub idle: Idle,
}

impl Config {
    pub(crate) fn check(&self, settings: &Settings) -> Result<(), BuildError> {
        let Self { core_threads: core, max_threads: max, queue, .. } = self;
        require(*max > 0, "max_threads", format_args!("a pool needs a thread; use 1 or more"))?;
        require(
            *max <= MAX_THREADS,
            "max_threads",
            format_args!("{max} threads are too many for one pool; use {MAX_THREADS} or fewer"),
        )?;
        require(
            settings.cpus.max_threads().is_none_or(|cpus| *max <= cpus),
            "max_threads",
            format_args!(
                "{max} threads cannot each have a CPU; lower it, or give pin_each_to more"
            ),
        )?;
        require(
            core <= max,
            "core_threads",
            format_args!("{core} is above max_threads ({max}); lower it, or raise max_threads"),
        )?;
        require(
            queue.is_handoff() || queue.capacity() > 0,
            "queue",
            format_args!("a bounded queue needs a capacity; for none, use Queue::handoff()"),
        )?;
        require(
            !matches!(queue.order(), Order::Levels(count) if !(1..=MOST_LEVELS).contains(&count)),
            "queue",
            format_args!(
                "a priority queue has 1 to {MOST_LEVELS} levels; for finer grades, use Queue::keyed"
            ),
        )?;
        require(
            !queue.is_unbounded()
                || *max <= 1.max(*core)
                || settings.growth == Growth::ThreadsFirst,
            "max_threads",
            format_args!(
                "{max} can never be reached, since an unbounded queue is never full; use \
                 Growth::ThreadsFirst or a bounded queue, or lower it to core_threads ({core})"
            ),
        )?;
        require(
            !queue.is_handoff() || !matches!(self.when_full, WhenFull::DiscardOldest),
            "when_full",
            format_args!(
                "DiscardOldest has nothing to discard, since a hand-off queue holds no tasks; use \
                 Discard, or a bounded queue"
            ),
        )
    }

    pub(crate) fn idle_config(&self) -> IdleConfig {
        IdleConfig {
            idle: self.idle,
            keep_alive: self.keep_alive,
            retire_core: self.retire_core_threads,
        }
    }
}

/// The part of a `Config` that an idle worker needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct IdleConfig {
    pub(crate) idle: Idle,
    pub(crate) keep_alive: Duration,
    retire_core: bool,
}

impl IdleConfig {
    /// The number of workers that keep-alive leaves alone.
    pub(crate) fn permanent_workers(self, core: usize) -> usize {
        if self.retire_core { 0 } else { core }
    }
}
