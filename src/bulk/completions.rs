//! Outcomes in the order in which their tasks finish.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::untried::Untried;
use super::window::Window;
use crate::queue::ring::Ring;
use crate::sync::scaled;
use crate::task::{Job, Offer, RawTask, TaskError, TaskHandle, Wait, WaitGuard};
use crate::wait::{Deadline, Moment, Stopwatch, WakerCell};

/// How soon a worker looks whether another has taken the task for which it asked for a stand-in. It
/// then asks for the next.
const RECHECK: Duration = Duration::from_millis(100);

/// Where finished tasks report. It is a ring, so that a worker takes no lock to do so.
struct Inbox {
    reports: Ring,
    reader: WakerCell,
}

impl Inbox {
    fn report(&self, number: usize) {
        self.reports.push(&mut Offer::new(RawTask::new(Report(number))));
    }
}

/// The number of a task that may have finished.
struct Report(usize);

impl Job for Report {
    type Output = ();

    fn run(self) {}
}

struct Reporter {
    inbox: Arc<Inbox>,
    number: usize,
}

impl Wake for Reporter {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.inbox.report(self.number);
        self.inbox.reader.wake();
    }
}

/// An iterator over the outcomes of tasks, in the order in which they finish. Each comes with its
/// task's number: 0 for the first handle that was added, and so on.
///
/// The tasks may belong to any pools and schedulers. Dropping this lets them run on.
///
/// ```
/// let pool = ctlpool::ThreadPool::fixed(2)?;
/// let tasks = (1..=3).map(|side| pool.submit(move || side * side));
/// let mut total = 0;
/// for (number, area) in tasks.collect::<Result<ctlpool::Completions<_>, _>>()? {
///     println!("task {number} has finished");
///     total += area?;
/// }
/// assert_eq!(total, 14);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ExecutorCompletionService")]
pub struct Completions<T> {
    /// With the reporter of each that was not finished when it came, so that no worker frees one.
    unfinished: Window<(TaskHandle<T>, Option<Waker>)>,
    untried: Untried,
    /// The tasks that will expire, or are timers, and when.
    dues: BTreeSet<(Moment, usize)>,
    inbox: Arc<Inbox>,
}

impl<T> Completions<T> {
    /// No tasks yet.
    pub fn new() -> Self {
        let inbox = Arc::new(Inbox {
            reports: Ring::with_room_for(scaled(16, 2)),
            reader: WakerCell::new(),
        });
        Self { unfinished: Window::new(), untried: Untried::new(), dues: BTreeSet::new(), inbox }
    }

    /// Adds a task, and returns its number. If it has already finished, it counts as finishing now.
    pub fn push(&mut self, task: TaskHandle<T>) -> usize {
        let number = self.unfinished.next_number();
        let new_reporter = || Waker::from(Arc::new(Reporter { inbox: self.inbox.clone(), number }));
        let reporter = (!task.is_finished()).then(new_reporter);
        if has_finished(&task, reporter.as_ref()) {
            self.inbox.report(number);
        }
        self.dues.extend(task.due().map(|due| (due, number)));
        self.unfinished.push((task, reporter));
        number
    }

    /// How many outcomes are still to come.
    pub fn len(&self) -> usize {
        self.unfinished.len()
    }

    /// Whether every outcome has been taken.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// [Cancels](TaskHandle::cancel) every task. Their outcomes are still to come.
    pub fn cancel_all(&self) {
        self.unfinished.values().for_each(|(task, _)| _ = task.cancel());
    }

    /// Like `next`, but also gives `None` if `limit` passes first. A limit of zero only looks.
    ///
    /// Like [`TaskHandle::join_timeout`], it runs no task on the calling thread.
    #[doc(alias = "poll")]
    pub fn next_timeout(&mut self, limit: Duration) -> Option<(usize, Result<T, TaskError>)> {
        self.next_within(limit, if limit.is_zero() { Wait::Look } else { Wait::WithStandIn })
    }

    pub(super) fn next_within(
        &mut self,
        limit: Duration,
        wait: Wait,
    ) -> Option<(usize, Result<T, TaskError>)> {
        let (mut deadline, mut guards) = (None, Vec::new());
        loop {
            let finished = self.take_finished();
            if finished.is_some() || self.is_empty() {
                return finished;
            }
            let deadline = *deadline.get_or_insert_with(|| Deadline::after(limit));
            if self.note_due_task() {
                continue;
            }
            if deadline.has_passed() {
                return None;
            }
            if wait == Wait::Look || !self.finish_one_here(wait) {
                let next_due = self.dues.first().map_or(Deadline::Never, |(due, _)| due.deadline());
                self.wait_for_report(limit, deadline.min(next_due), wait, &mut guards);
            }
        }
    }

    /// Whether none of the tasks has started, if they leave their queue in order.
    pub(super) fn oldest_is_queued(&self) -> bool {
        self.unfinished.values().next().is_some_and(|(task, _)| task.is_queued())
    }

    fn wait_for_report(
        &mut self,
        limit: Duration,
        mut deadline: Deadline,
        wait: Wait,
        guards: &mut Vec<WaitGuard>,
    ) {
        let has_report = || self.inbox.reports.has_task();
        let spin = |(task, _): &(TaskHandle<T>, _)| {
            task.spin_until(&mut Stopwatch::start(), limit, has_report)
        };
        if !self.unfinished.values().next().is_some_and(spin) {
            let guard = self.announce_wait(wait);
            // There is no guard if another worker has taken the task in the meantime.
            if wait == Wait::WithStandIn && self.untried.first() < self.unfinished.next_number() {
                deadline = deadline.min(Deadline::after(RECHECK));
            }
            // The first may be for the task that a stand-in is running, which is still waited for.
            guards.truncate(1);
            guards.extend(guard);
            self.inbox.reader.block_until(deadline, || self.inbox.reports.has_task());
        }
    }

    /// Announces a wait for the task at which `finish_one_here` has stopped, or else the oldest.
    fn announce_wait(&mut self, wait: Wait) -> Option<WaitGuard> {
        let next = Some(self.untried.first()).filter(|&next| self.unfinished.get(next).is_some());
        let number = next.unwrap_or_else(|| self.unfinished.oldest_number());
        self.unfinished.get_mut(number)?.0.announce_wait(wait)
    }

    fn take_finished(&mut self) -> Option<(usize, Result<T, TaskError>)> {
        loop {
            let Report(number) = self.inbox.reports.pop().ok()?.into_task().downcast().ok()?;
            // A reporter is also called when its task moves to or from a pool.
            let finished = self.unfinished.remove_if(number, |(task, reporter)| {
                task.is_finished() || has_finished(task, reporter.as_ref())
            });
            if let Some((task, _)) = finished {
                if let Some(due) = task.due() {
                    self.dues.remove(&(due, number));
                }
                self.untried.forget(number);
                return Some((number, task.join()));
            }
            if self.unfinished.get(number).is_some() {
                self.untried.try_again(number);
            }
        }
    }

    /// Deals with one task whose moment has come: it has expired, or it is a timer that may now
    /// start. Returns false if there is none.
    fn note_due_task(&mut self) -> bool {
        let Some(&(_, number)) = self.dues.first().filter(|(due, _)| due.has_come()) else {
            return false;
        };
        self.dues.pop_first();
        if self.unfinished.get(number).is_some_and(|(task, _)| !task.is_finished()) {
            self.untried.try_again(number);
        }
        true
    }

    /// Ends the oldest task that this thread can end, and returns whether there was one. It stops
    /// at a task that it may not run, and that needs a stand-in.
    pub(super) fn finish_one_here(&mut self, wait: Wait) -> bool {
        self.untried.reset_if_in_another_pool(self.unfinished.oldest_number());
        while self.untried.first() < self.unfinished.next_number() {
            let task = self.unfinished.get(self.untried.first()).map(|(task, _)| task);
            let is_finished = task.is_some_and(|task| task.try_finish_here(wait));
            if wait != Wait::Inline && task.is_some_and(TaskHandle::is_for_this_worker) {
                return false;
            }
            self.untried.pop_first();
            if is_finished {
                return true;
            }
        }
        false
    }
}

/// If not, the reporter will be called.
fn has_finished<T>(task: &TaskHandle<T>, reporter: Option<&Waker>) -> bool {
    reporter.is_none_or(|reporter| task.watch(&Context::from_waker(reporter)))
}

impl<T> Iterator for Completions<T> {
    type Item = (usize, Result<T, TaskError>);

    /// Blocks until a task has finished, unless none is left. A worker that has to wait runs queued
    /// tasks of this set and its own pool, as a join would.
    #[doc(alias = "take")]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::MAX, Wait::Inline)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

impl<T> Default for Completions<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Extend<TaskHandle<T>> for Completions<T> {
    fn extend<I: IntoIterator<Item = TaskHandle<T>>>(&mut self, tasks: I) {
        tasks.into_iter().for_each(|task| _ = self.push(task));
    }
}

impl<T> FromIterator<TaskHandle<T>> for Completions<T> {
    fn from_iter<I: IntoIterator<Item = TaskHandle<T>>>(tasks: I) -> Self {
        let mut completions = Self::new();
        completions.extend(tasks);
        completions
    }
}

impl<T> fmt::Debug for Completions<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completions").field("len", &self.len()).finish_non_exhaustive()
    }
}
