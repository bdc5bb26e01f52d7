//! The pending timers, and what a scheduler's handles and thread share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smol_str::SmolStr;

use super::heap::{Heap, TimerId};
use crate::pool::PoolHandle;
use crate::sync::thread::JoinHandle;
use crate::sync::{AtomicU32, Mutex, MutexGuard, lock};
use crate::task::{
    Cancelled, Failure, Host, Location, Panic, RawTask, Receiver, TaskError, Tombstone,
};
use crate::unwind::Payload;
use crate::wait::{Moment, Spinner, WaitList, WakerCell};

const DEFAULT_MAX_PENDING: usize = 1 << 22;

pub(super) enum Timer {
    Once(RawTask),
    Periodic(Arc<dyn Series>),
}

/// A job that runs again and again.
pub(super) trait Series: Send + Sync {
    /// The task for the run that is due. When it has run, or is dropped, it sets the next timer.
    fn next_run(self: Arc<Self>) -> RawTask;

    /// When that timer will be due, if that is known beforehand.
    fn following_tick(&self) -> Moment;

    /// Drops the job for good. Returns false if that had been done.
    fn end(&self) -> bool;
}

pub(super) struct Books {
    pub(super) heap: Heap<Timer>,
    /// The timers in the heap, and the periodic jobs that are between two timers.
    pub(super) pending: usize,
    pub(super) max_pending: usize,
    /// The ticks that periodic jobs have skipped.
    pub(super) missed: u64,
    pub(super) catch_up: bool,
    pub(super) outlast_shutdown: bool,
    pub(super) shut_down: bool,
    /// When the timer thread will look at the heap of its own accord.
    pub(super) next_look: Moment,
    pub(super) thread_started: bool,
}

pub(super) struct Timers {
    pub(super) pool: PoolHandle,
    /// Whether the pool ends with the scheduler.
    pub(super) owns_pool: bool,
    books: Mutex<Books>,
    /// Set, under the lock, when the timer thread must look before `next_look`.
    pub(super) news: AtomicU32,
    pub(super) timer_thread: WakerCell,
    pub(super) thread: Mutex<Option<JoinHandle<()>>>,
    /// Set when the last timer has been handed over.
    pub(super) ended: AtomicU32,
    pub(super) end_waiters: WaitList,
}

impl Timers {
    pub(super) fn new(pool: PoolHandle, owns_pool: bool) -> Self {
        let books = Books {
            heap: Heap::new(),
            pending: 0,
            max_pending: DEFAULT_MAX_PENDING,
            missed: 0,
            catch_up: false,
            outlast_shutdown: false,
            shut_down: false,
            next_look: Moment::NEVER,
            thread_started: false,
        };
        Self {
            pool,
            owns_pool,
            books: Mutex::new(books),
            news: AtomicU32::new(0),
            timer_thread: WakerCell::new(),
            thread: Mutex::new(None),
            ended: AtomicU32::new(0),
            end_waiters: WaitList::new(),
        }
    }

    #[cfg(feature = "metrics")]
    pub(super) fn sample(&self) -> crate::observe::Sample {
        let life = crate::observe::Life::of(self.ended.load(Relaxed) != 0, false);
        let books = self.books();
        let readings = vec![
            ("timers_pending", "Timers and periodic jobs.", books.pending as f64),
            ("timers_max_pending", "How many may be pending.", books.max_pending as f64),
            ("timers_missed_ticks_total", "Ticks that were skipped.", books.missed as f64),
        ];
        crate::observe::Sample { life, readings }
    }

    /// No user code may run under this lock, and so no timer may be dropped.
    #[inline]
    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    /// Adds a timer that is already counted as pending.
    #[inline]
    pub(super) fn set(
        &self,
        mut books: MutexGuard<'_, Books>,
        due: Moment,
        timer: Timer,
    ) -> TimerId {
        let ticket = books.heap.insert(due, timer);
        if due < books.next_look {
            books.next_look = due;
            self.alert(books);
        }
        ticket
    }

    /// Removes a timer, if it is still in the heap.
    pub(super) fn unset(&self, ticket: TimerId) {
        let mut books = self.books();
        let timer = books.heap.remove(ticket);
        books.pending -= usize::from(matches!(timer, Some(Timer::Once(_))));
        // After a shutdown, this may have been the timer that kept the thread.
        if books.shut_down { self.alert(books) } else { drop(books) }
    }

    fn alert(&self, books: MutexGuard<'_, Books>) {
        self.news.store(1, Relaxed);
        drop(books);
        self.timer_thread.wake();
    }

    /// Refuses new timers. Ends the periodic jobs, and returns the tasks that are due after
    /// `keep_until`: all of them, if that is `None`.
    pub(super) fn close(&self, keep_until: impl FnOnce(&Books) -> Option<Moment>) -> Vec<RawTask> {
        let mut books = self.books();
        let never_started = !books.thread_started && !books.shut_down;
        books.shut_down = true;
        let keep_until = keep_until(&books);
        let timers = books
            .heap
            .extract(|due, timer| matches!(timer, Timer::Periodic(_)) || Some(due) > keep_until);
        books.pending -= timers.iter().filter(|timer| matches!(timer, Timer::Once(_))).count();
        self.alert(books);
        if never_started {
            self.end();
        }
        let task_of = |timer| match timer {
            Timer::Once(task) => Some(task),
            Timer::Periodic(series) => {
                series.end();
                None
            }
        };
        timers.into_iter().filter_map(task_of).collect()
    }

    pub(super) fn close_and_cancel(&self, keep_until: impl FnOnce(&Books) -> Option<Moment>) {
        self.close(keep_until)
            .into_iter()
            .for_each(|mut task| self.abandon(&mut task, TaskError::Cancelled));
    }

    pub(super) fn end(&self) {
        if self.owns_pool {
            self.pool.shutdown();
        }
        self.ended.store(1, Relaxed);
        self.end_waiters.fence_and_wake_all();
    }
}

/// A timer's handle deals with the scheduler until the pool has accepted its task.
impl Host for Timers {
    fn id(&self) -> u64 {
        self.pool.host().id()
    }

    fn name(&self) -> &SmolStr {
        self.pool.host().name()
    }

    fn spinner(&self) -> Spinner {
        self.pool.host().spinner()
    }

    fn cancel(&self, receipt: &Receiver, location: Option<Location>) -> bool {
        if receipt.has_come_home() {
            return self.pool.host().cancel(receipt, Some(Location::Unlisted));
        }
        let Some(cancelled) = receipt.cancel(Tombstone::Unnoticed) else { return false };
        self.count(Failure::Cancelled);
        if let Some(Location::Timer { slot, serial }) = location {
            self.unset(TimerId { slot, serial });
        }
        if let Cancelled::Queued(mut claim) | Cancelled::Released(mut claim) = cancelled {
            self.dispose(&mut claim);
        }
        true
    }

    fn help(&self, receipt: &Receiver, location: Location, is_due: bool, may_run: bool) {
        if receipt.has_come_home() {
            self.pool.host().help(receipt, Location::Unlisted, false, may_run);
        } else if is_due
            && may_run
            && let Location::Timer { slot, serial } = location
        {
            self.pool.run_if_worker(receipt, || self.unset(TimerId { slot, serial }));
        }
    }

    fn count(&self, failure: Failure) {
        self.pool.host().count(failure);
    }

    fn caught(&self, payload: Payload) -> Panic {
        self.pool.host().caught(payload)
    }

    fn report(&self, panic: Panic) {
        self.pool.host().report(panic);
    }
}
