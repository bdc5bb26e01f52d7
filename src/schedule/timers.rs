//! The pending timers, and what a scheduler's handles and thread share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::heap::{Heap, TimerId};
use crate::pool::{PoolHandle, WaitTicket};
use crate::sync::thread::JoinHandle;
use crate::sync::{AtomicU32, Counter, Mutex, MutexGuard, lock};
use crate::task::{
    self, Executor, Host, Location, RawTask, Reporter, TaskError, Tombstone, Withdrawal,
};
use crate::wait::{Moment, WaitList, WakerCell};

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

pub(super) struct TimerState {
    pub(super) heap: Heap<Timer>,
    /// The timers in the heap, and the periodic jobs that are between two timers.
    pub(super) pending: usize,
    pub(super) max_pending: usize,
    /// The ticks that periodic jobs have skipped.
    pub(super) missed: u64,
    pub(super) catch_up: bool,
    pub(super) outlast_shutdown: bool,
    pub(super) shut_down: bool,
    /// When the timer thread will look at the heap without being woken.
    pub(super) next_look: Moment,
    pub(super) thread_started: bool,
    /// The timer thread's latest turn among those who wait for room.
    turn: Option<WaitTicket>,
}

impl TimerState {
    /// Notes the timer thread's turn, and returns whether a timer is due and needs it.
    pub(super) fn keeps_turn(&mut self, turn: Option<WaitTicket>) -> bool {
        self.turn = turn;
        self.has_due_timer()
    }

    fn has_due_timer(&self) -> bool {
        self.heap.first_due().is_some_and(Moment::has_come)
    }
}

pub(super) struct Timers {
    pub(super) pool: PoolHandle,
    /// Whether the pool ends with the scheduler.
    pub(super) owns_pool: bool,
    state: Mutex<TimerState>,
    /// Set, under the lock, when the timer thread must look before `next_look`.
    pub(super) must_look: AtomicU32,
    pub(super) timer_thread: WakerCell,
    pub(super) thread: Mutex<Option<JoinHandle<()>>>,
    /// Set when the last timer has been handed over.
    pub(super) ended: AtomicU32,
    pub(super) end_waiters: WaitList,
    /// Set by `shutdown_now`.
    stopped: Counter,
}

impl Timers {
    pub(super) fn new(pool: PoolHandle, owns_pool: bool) -> Self {
        let state = TimerState {
            heap: Heap::new(),
            pending: 0,
            max_pending: DEFAULT_MAX_PENDING,
            missed: 0,
            catch_up: false,
            outlast_shutdown: false,
            shut_down: false,
            next_look: Moment::NEVER,
            thread_started: false,
            turn: None,
        };
        Self {
            pool,
            owns_pool,
            state: Mutex::new(state),
            must_look: AtomicU32::new(0),
            timer_thread: WakerCell::new(),
            thread: Mutex::new(None),
            ended: AtomicU32::new(0),
            end_waiters: WaitList::new(),
            stopped: Counter::new(0),
        }
    }

    #[cfg(feature = "metrics")]
    pub(super) fn sample(&self) -> crate::observe::Sample {
        let life = crate::observe::Life::of(self.ended.load(Relaxed) != 0, false);
        let state = self.state();
        let readings = vec![
            ("timers_pending", "Timers and periodic jobs.", state.pending as f64),
            ("timers_max_pending", "How many may be pending.", state.max_pending as f64),
            ("timers_missed_ticks_total", "Ticks that were skipped.", state.missed as f64),
        ];
        crate::observe::Sample { life, readings }
    }

    /// Makes `should_stop` true in the periodic jobs that are running.
    pub(super) fn stop_runs(&self) {
        self.stopped.store(1, Relaxed);
        task::announce_stop();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed) != 0
    }

    pub(super) fn reporter(&self) -> &Reporter {
        self.pool.layer_api().reporter()
    }

    /// No user code may run under this lock, and so no timer may be dropped.
    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, TimerState> {
        lock(&self.state)
    }

    /// Adds a timer that is already counted as pending.
    #[inline]
    pub(super) fn set(
        &self,
        mut state: MutexGuard<'_, TimerState>,
        due: Moment,
        timer: Timer,
    ) -> TimerId {
        let id = state.heap.insert(due, timer);
        if due < state.next_look {
            state.next_look = due;
            self.alert(state);
        }
        id
    }

    /// Removes a timer, if it is still in the heap.
    pub(super) fn unset(&self, id: TimerId) {
        let mut state = self.state();
        let timer = state.heap.remove(id);
        state.pending -= usize::from(matches!(timer, Some(Timer::Once(_))));
        self.revoke_needless_turn(&mut state);
        // After a shutdown, this may have been the last timer that the thread was waiting for.
        if state.shut_down { self.alert(state) } else { drop(state) }
    }

    /// A timer that has gone must not keep a permit from the pool's other submitters.
    fn revoke_needless_turn(&self, state: &mut TimerState) {
        if let Some(turn) = state.turn
            && !state.has_due_timer()
        {
            state.turn = None;
            self.pool.layer_api().revoke_turn(turn);
        }
    }

    fn alert(&self, state: MutexGuard<'_, TimerState>) {
        self.must_look.store(1, Relaxed);
        drop(state);
        self.timer_thread.wake();
    }

    /// Refuses new timers. Ends the periodic jobs, and returns the tasks that are due after
    /// `keep_until`: all of them, if that is `None`.
    pub(super) fn close(
        &self,
        keep_until: impl FnOnce(&TimerState) -> Option<Moment>,
    ) -> Vec<RawTask> {
        let mut state = self.state();
        let never_started = !state.thread_started && !state.shut_down;
        state.shut_down = true;
        let keep_until = keep_until(&state);
        let timers = state
            .heap
            .extract(|due, timer| matches!(timer, Timer::Periodic(_)) || Some(due) > keep_until);
        state.pending -= timers.iter().filter(|timer| matches!(timer, Timer::Once(_))).count();
        self.revoke_needless_turn(&mut state);
        self.alert(state);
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

    pub(super) fn close_and_cancel(&self, keep_until: impl FnOnce(&TimerState) -> Option<Moment>) {
        self.close(keep_until)
            .into_iter()
            .for_each(|mut task| task::abandon(&mut task, TaskError::Cancelled, self.reporter()));
    }

    pub(super) fn end(&self) {
        if self.owns_pool {
            self.pool.shutdown();
        }
        self.ended.store(1, Relaxed);
        self.end_waiters.fence_and_wake_all();
    }
}

/// A timer's task waits in the heap, until it is forwarded to the pool.
impl Host for Timers {
    fn executor(&self) -> &dyn Executor {
        self.pool.layer_api().host().executor()
    }

    fn withdraw(
        &self,
        location: &Location,
        purpose: Withdrawal,
        try_claim: &mut dyn FnMut(Tombstone) -> bool,
    ) {
        // If the timer thread has just taken the task from the heap, it will queue a tombstone.
        self.pool.layer_api().host().withdraw(&Location::NoEntry, purpose, &mut |tombstone| {
            let has_won = try_claim(tombstone);
            if has_won && let Location::Timer { slot, serial } = *location {
                self.unset(TimerId { slot, serial });
            }
            has_won
        });
    }
}
