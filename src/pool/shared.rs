//! Everything that a pool's handles and workers share, and the signals that pass between them.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use smol_str::SmolStr;

use super::config::Config;
use super::ctl::{Ctl, RunState};
use super::hooks::Hooks;
use super::husks::Husks;
use super::insider::PoolId;
use super::limits::Limits;
use super::live::Live;
use super::places::Places;
use super::roster::Roster;
use super::settings::Growth;
use super::stats::{Stats, Tallies};
use super::turnstile::Turnstile;
use crate::cpu::Cpus;
use crate::observe::Observer;
use crate::queue::{Order, TaskQueue};
use crate::sync::{AtomicU64, Mutex, fence};
use crate::wait::WaitList;

/// A way into a pool, to clone and to share. It does not keep the pool open: once the
/// [`ThreadPool`](crate::ThreadPool) is dropped, it answers [`ShutDown`](crate::RejectReason).
#[derive(Clone)]
#[doc(alias = "Executor", alias = "ExecutorService")]
pub struct PoolHandle(pub(super) Arc<Shared>);

/// What is fixed for a pool's life.
pub(super) struct Settings {
    pub(super) id: PoolId,
    /// Each refusal has a copy, which for a short name costs no atomic count.
    pub(super) name: SmolStr,
    pub(super) growth: Growth,
    pub(super) expires_in: Option<Duration>,
    pub(super) stack_size: Option<usize>,
    /// Those of the thread that built the pool, which its other threads get.
    pub(super) cpus: Cpus,
    /// For each worker in turn.
    pub(super) worker_cpus: Vec<Cpus>,
    pub(super) most_threads: Option<usize>,
    pub(super) observer: Option<Arc<Observer>>,
    pub(super) hooks: Hooks,
}

/// Who may be waiting, and for what.
pub(super) struct Waiters {
    /// Workers, for a task.
    pub(super) task: WaitList,
    /// Submitters, for one free place.
    pub(super) room: WaitList,
    /// Submitters, briefly, for a deep queue to run dry.
    pub(super) refill: WaitList,
    /// The first of the futures, likewise. It may never be polled again, so it gets its own wake.
    pub(super) async_room: WaitList,
    /// Futures, to be the first.
    pub(super) async_line: Turnstile,
    /// Callers of `wait_idle`.
    pub(super) idle: WaitList,
    /// Anyone, for the end of a thread start or a new run state.
    pub(super) ctl: WaitList,
}

impl Waiters {
    pub(super) fn wake_all_submitters(&self) {
        [&self.room, &self.refill, &self.async_room].into_iter().for_each(WaitList::wake_all);
    }
}

pub(super) struct Shared {
    pub(super) ctl: Ctl,
    pub(super) queue: TaskQueue,
    pub(super) limits: Limits,
    pub(super) config: CachePadded<Live<Config>>,
    pub(super) reconfiguring: Mutex<()>,
    pub(super) places: Places,
    pub(super) waiters: Waiters,
    pub(super) settings: Settings,
    /// Entries whose tasks were cancelled, or run by a join, and which the head has yet to pass.
    pub(super) dead_entries: CachePadded<AtomicU64>,
    /// Held to compact the queue, and to close it.
    pub(super) compaction: Mutex<()>,
    pub(super) husks: Husks,
    pub(super) tallies: CachePadded<Tallies>,
    pub(super) roster: CachePadded<Roster>,
}

impl Shared {
    pub(super) fn new(config: Config, queue: TaskQueue, husks: Husks, settings: Settings) -> Self {
        let (list, max_threads) = (WaitList::new, config.max_threads);
        let is_fifo = config.queue.order == Order::Fifo;
        Self {
            ctl: Ctl::new(config.core_threads, config.max_threads),
            queue,
            limits: Limits::of(&config),
            config: Live::new(config).into(),
            reconfiguring: Mutex::new(()),
            places: Places::new(settings.cpus.count(), max_threads, is_fifo),
            waiters: Waiters {
                task: list(),
                room: list(),
                refill: list(),
                async_room: list(),
                async_line: Turnstile::new(),
                idle: list(),
                ctl: list(),
            },
            settings,
            dead_entries: AtomicU64::new(0).into(),
            compaction: Mutex::new(()),
            husks,
            tallies: Tallies::default().into(),
            roster: Roster::new().into(),
        }
    }

    /// Keeps as many workers awake as there are unfinished tasks. Must follow a `SeqCst` fence.
    ///
    /// A worker that is awake covers one task and no more, since it may be slow to get to it. So
    /// workers need not tell anyone when they turn from looking for a task to running one.
    #[inline]
    pub(super) fn wake_worker_if_needed(&self) {
        if self.waiters.task.has_sleepers() && !self.limits.workers_poll() {
            self.wake_workers_while_outnumbered();
        }
    }

    #[inline(never)]
    fn wake_workers_while_outnumbered(&self) {
        // One wake may not do: it can hit a worker that was only passing through the list, and
        // that an earlier submit has already counted on.
        while let asleep @ 1.. = self.waiters.task.sleepers()
            && self.places.exceed(self.ctl.load().running().saturating_sub(asleep))
            && self.queue.has_news()
        {
            self.waiters.task.wake_lowest();
        }
    }

    /// Gives back the place of a task that did not run to its end.
    pub(super) fn release_place(&self) {
        self.places.release();
        self.signal_room();
        self.signal_if_idle();
    }

    /// Tells a submitter of one free place. Must follow a `SeqCst` fence.
    #[inline]
    pub(super) fn signal_room(&self) {
        if self.waiters.room.has_sleepers() {
            self.waiters.room.wake_in_turn();
        }
        if self.waiters.async_room.has_sleepers() {
            self.waiters.async_room.wake_in_turn();
        }
    }

    fn signal_if_idle(&self) {
        if self.waiters.idle.has_sleepers() && self.places.are_all_free() {
            self.waiters.idle.wake_all();
        }
    }

    /// Tells those who care that a worker has run out of tasks.
    pub(super) fn signal_worker_free(&self) {
        // Pairs with the fence of a thread that goes to wait for an idle pool.
        fence(SeqCst);
        self.signal_if_idle();
    }

    /// Tells a submitter that the queue has run dry, and that no other is keeping it filled.
    pub(super) fn signal_refill(&self) {
        if self.waiters.refill.has_sleepers() {
            self.waiters.refill.wake_in_turn();
        }
    }

    #[inline]
    pub(super) fn unfinished_and_completed(&self) -> (usize, u64) {
        let (unfinished, completed) = self.places.held_and_completed();
        (unfinished, completed + self.tallies.completed_inline.get())
    }
}

impl PoolHandle {
    /// The name that the pool's threads and errors carry.
    pub fn name(&self) -> &str {
        &self.0.settings.name
    }

    /// Where the pool is in its life.
    #[doc(alias = "isShutdown", alias = "isTerminating", alias = "isTerminated")]
    pub fn state(&self) -> RunState {
        self.0.ctl.load().state()
    }

    /// Reads the pool's figures. This visits every worker, and never holds up a task.
    pub fn stats(&self) -> Stats {
        let Shared { ctl, roster, tallies, limits, .. } = &*self.0;
        let census = roster.census();
        let (threads, (unfinished, completed)) =
            (ctl.load().running(), self.0.unfinished_and_completed());
        // A task that an idle worker is about to take is not in line for one.
        let most_queued = limits.capacity().max(unfinished.saturating_sub(threads));
        Stats {
            threads,
            largest_threads: census.largest.max(threads),
            active: census.busy_workers.min(unfinished).min(threads),
            queued: unfinished.saturating_sub(census.busy_workers).min(most_queued),
            completed,
            panicked: tallies.panicked.get(),
            rejected: tallies.rejected.get(),
            discarded: tallies.discarded.get(),
            cancelled: tallies.cancelled.get(),
            expired: tallies.expired.get(),
            caller_ran: tallies.caller_ran.get(),
        }
    }
}

impl UnwindSafe for PoolHandle {}
impl RefUnwindSafe for PoolHandle {}

impl fmt::Debug for PoolHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolHandle")
            .field("name", &self.name())
            .field("state", &self.state())
            .field("stats", &self.stats())
            .finish()
    }
}
