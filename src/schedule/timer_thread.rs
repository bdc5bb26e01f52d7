//! The thread that keeps the time. It runs no task.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, ptr};

use super::timers::{Timer, Timers};
use crate::cpu::minimize_timer_slack;
use crate::pool::{RejectReason, Reservation};
use crate::sync::{lock, thread, thread_local};
use crate::task::{Host, Offer, Promise, RawTask, TaskError};
use crate::wait::{Deadline, Moment, Stopwatch};

/// The thread rises early by at most this part of a sleep, which bounds its spinning.
const EARLY_RISE_DIVISOR: u32 = 10;
/// A wake that is later than this was held up by something else, and says nothing of the next.
const LONGEST_WAKE: Duration = Duration::from_micros(100);
/// How soon the thread looks again, when the pool has no room or no thread for a due task.
const RETRY: Duration = Duration::from_millis(10);

thread_local! {
    static KEEPS_TIME_FOR: Cell<*const Timers> = const { Cell::new(ptr::null()) };
}

enum Step {
    HandOver,
    WaitUntil(Moment),
    End,
}

impl Timers {
    pub(super) fn start_thread(self: &Arc<Self>) -> io::Result<()> {
        let (timers, name) = (self.clone(), format!("{}-timer", self.pool.name()));
        *lock(&self.thread) =
            Some(thread::Builder::new().name(name).spawn(move || timers.keep_time())?);
        Ok(())
    }

    pub(super) fn is_on_own_thread(&self) -> bool {
        ptr::eq(KEEPS_TIME_FOR.with(Cell::get), self)
    }

    fn keep_time(&self) {
        KEEPS_TIME_FOR.with(|timers| timers.set(self));
        self.pool.cpus().adopt();
        minimize_timer_slack();
        // Waking for a tick that is not in the heap yet spares the worker that sets it a wake.
        let mut expected = Moment::NEVER;
        let mut wake_time = LONGEST_WAKE / 4;
        loop {
            match self.next_step(&mut expected) {
                // The timer stays in the heap meanwhile, within reach of a cancel or a shutdown.
                Step::HandOver => match self.pool.reserve(RETRY) {
                    Ok(place) => self.hand_over(place, &mut expected),
                    Err(RejectReason::Full) => {}
                    Err(_) => self.close_and_cancel(|_| None),
                },
                Step::WaitUntil(due) => self.wait_until(due, &mut wake_time),
                Step::End => return self.end(),
            }
        }
    }

    fn next_step(&self, expected: &mut Moment) -> Step {
        let mut books = self.books();
        let (first_due, now) = (books.heap.first_due(), Moment::now());
        if *expected <= now {
            *expected = Moment::NEVER;
        }
        if first_due.is_some_and(|due| due <= now) {
            return Step::HandOver;
        }
        if first_due.is_none() && books.shut_down {
            return Step::End;
        }
        self.news.store(0, Relaxed);
        books.next_look = first_due.unwrap_or(Moment::NEVER).min(*expected);
        Step::WaitUntil(books.next_look)
    }

    /// Rises early enough for its own wake and most of a worker's, and spins for the rest. What a
    /// wake takes differs tenfold between machines, so it keeps an average of its own.
    fn wait_until(&self, due: Moment, wake_time: &mut Duration) {
        let has_news = || self.news.load(Relaxed) != 0;
        let (now, can_spin) = (Moment::now(), self.pool.cpus().count() > 1 && due != Moment::NEVER);
        let sleep = due.since(now);
        let early = (*wake_time * 7 / 4).min(sleep / EARLY_RISE_DIVISOR);
        let alarm = if can_spin { now.plus(sleep - early) } else { due };
        if self.timer_thread.block_until(alarm.deadline(), has_news) {
            return;
        }
        let now = Moment::now();
        *wake_time = (*wake_time * 3 + now.since(alarm).min(LONGEST_WAKE)) / 4;
        if now < due {
            self.pool.rouse_worker();
            self.spinner().until(&mut Stopwatch::start(), due.since(Moment::now()), has_news);
        }
    }

    fn take_due_task(&self, expected: &mut Moment) -> Option<RawTask> {
        let mut books = self.books();
        books.heap.first_due().filter(|due| due.has_come())?;
        match books.heap.pop()? {
            Timer::Once(task) => {
                books.pending -= 1;
                Some(task)
            }
            Timer::Periodic(series) => {
                drop(books);
                *expected = series.following_tick().min(*expected);
                Some(series.next_run())
            }
        }
    }

    fn hand_over(&self, place: Reservation<'_>, expected: &mut Moment) {
        let Some(task) = self.take_due_task(expected) else { return };
        let tracker = task.promise().map(Promise::tracker);
        let mut offer = Offer::new(task);
        let mut answer = place.fill(&mut offer);
        while matches!(answer, Err(RejectReason::NoThread | RejectReason::Full))
            && !self.books().shut_down
        {
            self.timer_thread.block_until(Deadline::after(RETRY), || false);
            answer = self.pool.reserve(RETRY).and_then(|place| place.fill(&mut offer));
        }
        match answer {
            Ok(()) => tracker.map_or((), |tracker| tracker.note_homecoming()),
            Err(_) => {
                self.close_and_cancel(|_| None);
                self.abandon(offer.task(), TaskError::Cancelled);
            }
        }
    }
}
