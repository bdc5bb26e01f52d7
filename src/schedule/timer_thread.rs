//! The thread that keeps the time. It runs no task.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, ptr};

use super::timers::{Timer, Timers};
use crate::cpu::minimize_timer_slack;
use crate::pool::{RejectReason, Reservation};
use crate::sync::{lock, thread_local};
use crate::task::{self, RawTask, Task, TaskError};
use crate::wait::{Deadline, Moment, Stopwatch};

/// The thread wakes early by at most a tenth of its sleep, which bounds its spinning.
const EARLY_WAKE_DIVISOR: u32 = 10;
/// A wake that is later than this was held up by something else, and says nothing of the next.
const LONGEST_WAKE: Duration = Duration::from_micros(100);
/// How soon the thread looks again, when the pool has no room or no thread for a due task.
const RETRY: Duration = Duration::from_millis(10);

thread_local! {
    static TIMERS_OF_THIS_THREAD: Cell<*const Timers> = const { Cell::new(ptr::null()) };
}

enum Step {
    HandOver,
    WaitUntil(Moment),
    End,
}

impl Timers {
    pub(super) fn start_thread(self: &Arc<Self>) -> io::Result<()> {
        let timers = self.clone();
        *lock(&self.thread) =
            Some(self.pool.layer_api().spawn_thread("timer", move || timers.keep_time())?);
        Ok(())
    }

    pub(super) fn is_on_own_thread(&self) -> bool {
        ptr::eq(TIMERS_OF_THIS_THREAD.with(Cell::get), self)
    }

    fn keep_time(self: &Arc<Self>) {
        TIMERS_OF_THIS_THREAD.with(|timers| timers.set(&**self));
        minimize_timer_slack();
        // The next tick of a periodic job whose run is still under way. If this thread plans to
        // wake for it anyway, the worker that sets that timer need not wake it.
        let mut expected = Moment::NEVER;
        let mut wake_time = LONGEST_WAKE / 4;
        let has_due_timer = |turn| self.state().keeps_turn(turn);
        loop {
            match self.next_step(&mut expected) {
                // The timer stays in the heap meanwhile, within reach of a cancel or a shutdown.
                Step::HandOver => match self.pool.layer_api().reserve_while(RETRY, has_due_timer) {
                    Ok(reservation) => self.hand_over(reservation, &mut expected),
                    Err(RejectReason::Full) => {}
                    Err(_) => self.close_and_cancel(|_| None),
                },
                Step::WaitUntil(due) => self.wait_until(due, &mut wake_time),
                Step::End => return self.end(),
            }
        }
    }

    fn next_step(&self, expected: &mut Moment) -> Step {
        let mut state = self.state();
        let (first_due, now) = (state.heap.first_due(), Moment::now());
        if *expected <= now {
            *expected = Moment::NEVER;
        }
        if first_due.is_some_and(|due| due <= now) {
            return Step::HandOver;
        }
        if first_due.is_none() && state.shut_down {
            return Step::End;
        }
        self.must_look.store(0, Relaxed);
        state.next_look = first_due.unwrap_or(Moment::NEVER).min(*expected);
        Step::WaitUntil(state.next_look)
    }

    /// Sleeps until shortly before `due`, wakes a worker, and spins for the rest. It wakes early by
    /// the time that its own wake takes, and most of the worker's. That time differs tenfold
    /// between machines, so it keeps a running average in `wake_time`.
    fn wait_until(&self, due: Moment, wake_time: &mut Duration) {
        let pool = self.pool.layer_api();
        let must_look = || self.must_look.load(Relaxed) != 0;
        let (now, can_spin) = (Moment::now(), pool.cpu_count() > 1 && due != Moment::NEVER);
        let sleep = due.since(now);
        let early = (*wake_time * 7 / 4).min(sleep / EARLY_WAKE_DIVISOR);
        let alarm = if can_spin { now.plus(sleep - early) } else { due };
        if self.timer_thread.block_until(alarm.deadline(), must_look) {
            return;
        }
        let now = Moment::now();
        *wake_time = (*wake_time * 3 + now.since(alarm).min(LONGEST_WAKE)) / 4;
        if now < due {
            pool.wake_for_next_task();
            pool.spinner().until(&mut Stopwatch::start(), due.since(Moment::now()), must_look);
        }
    }

    fn take_due_task(&self, expected: &mut Moment) -> Option<RawTask> {
        let mut state = self.state();
        state.heap.first_due().filter(|due| due.has_come())?;
        match state.heap.pop()? {
            Timer::Once(task) => {
                state.pending -= 1;
                Some(task)
            }
            Timer::Periodic(series) => {
                drop(state);
                *expected = series.following_tick().min(*expected);
                Some(series.next_run())
            }
        }
    }

    /// Passes the first due timer's task to the pool, and tries again while no worker can start.
    fn hand_over(self: &Arc<Self>, reservation: Reservation<'_>, expected: &mut Moment) {
        let Some(task) = self.take_due_task(expected) else { return };
        let execute = |reservation: Reservation<'_>, task: Task| {
            reservation
                .execute(task, None)
                .map_err(|refused| (refused.reason(), refused.into_inner()))
        };
        let mut answer = execute(reservation, Task::new(task, self.clone()));
        while let Err((reason, task)) = answer {
            if reason == RejectReason::ShutDown || self.state().shut_down {
                self.close_and_cancel(|_| None);
                return task::abandon(&mut task.into_raw(), TaskError::Cancelled, self.reporter());
            }
            self.timer_thread.block_until(Deadline::after(RETRY), || false);
            answer = match self.pool.layer_api().reserve(RETRY) {
                Ok(reservation) => execute(reservation, task),
                Err(reason) => Err((reason, task)),
            };
        }
    }
}
