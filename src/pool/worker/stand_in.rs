//! What passes between a blocked worker and its stand-in.
//!
//! A stand-in is a temporary thread that runs tasks in the place of one worker, one at a time. It
//! is not in the control word, and takes nothing from the queue by itself. If the worker gives up
//! its wait, both run at once. But the worker starts no other task until the stand-in has finished.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::sync::{Mutex, lock};
use crate::task::Awaited;
use crate::wait::{Deadline, WakerCell};

/// How long a stand-in's thread waits for another request before it ends.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Requests {
    /// The requester holds each task, so that to drop it is to withdraw the request.
    due: VecDeque<Weak<dyn Awaited>>,
    /// Rises when the task that made the requests has ended. Nobody is blocked on older ones.
    round: u64,
    /// Requests of this round, due or not, that have not been withdrawn.
    open: usize,
    /// Whether there is a thread, or one is being started.
    has_thread: bool,
    running: Option<Arc<dyn Awaited>>,
    /// Whether the thread has run the last task that it was asked for.
    was_needed: bool,
    is_dismissed: bool,
}

impl Requests {
    /// Drops the requests at the front that need no stand-in any more. Returns whether any is left.
    fn has_due(&mut self) -> bool {
        while let Some(first) = self.due.front()
            && !first.upgrade().is_some_and(|task| task.is_waiting())
        {
            self.due.pop_front();
        }
        !self.due.is_empty()
    }
}

pub(super) struct StandIn {
    requests: Mutex<Requests>,
    thread: WakerCell,
    worker: WakerCell,
}

impl StandIn {
    pub(super) fn new() -> Arc<Self> {
        let requests = Mutex::new(Requests::default());
        Arc::new(Self { requests, thread: WakerCell::new(), worker: WakerCell::new() })
    }

    // The worker's side.

    /// Counts a new request. Returns its round, and whether it is the only one.
    pub(super) fn open_request(&self) -> (u64, bool) {
        let mut requests = lock(&self.requests);
        requests.open += 1;
        (requests.round, requests.open == 1)
    }

    /// Undoes `open_request`. Returns whether this was the last request of the present round.
    pub(super) fn close_request(&self, round: u64) -> bool {
        let mut requests = lock(&self.requests);
        requests.round == round && {
            requests.open -= 1;
            requests.open == 0
        }
    }

    pub(super) fn was_needed(&self) -> bool {
        lock(&self.requests).was_needed
    }

    /// Whether the thread is in a task that nobody waits for any more, and so may be for long.
    pub(super) fn is_in_abandoned_task(&self) -> bool {
        let requests = lock(&self.requests);
        requests.open == 0 && requests.running.as_ref().is_some_and(|task| !task.has_ended())
    }

    /// Makes a request due. `start_thread_if_needed` must follow.
    pub(super) fn post(&self, task: Weak<dyn Awaited>, round: u64) {
        let mut requests = lock(&self.requests);
        if requests.round == round {
            requests.due.push_back(task);
            drop(requests);
            self.thread.wake();
        }
    }

    /// If a request is due and there is no thread for it, calls `begin_start`, under the lock and
    /// so before any `dismiss`. The caller must then start a thread, or call `start_failed`.
    pub(super) fn start_thread_if_needed<R>(&self, begin_start: impl FnOnce() -> R) -> Option<R> {
        let mut requests = lock(&self.requests);
        (!requests.has_thread && requests.has_due()).then(|| {
            requests.has_thread = true;
            begin_start()
        })
    }

    pub(super) fn start_failed(&self) {
        lock(&self.requests).has_thread = false;
    }

    /// Blocks until every due request has been served. There must be a thread.
    pub(super) fn wait_until_served(&self) {
        self.worker.block_until(Deadline::Never, || {
            let requests = lock(&self.requests);
            requests.due.is_empty() && requests.running.is_none()
        });
    }

    /// Voids all requests. Returns whether any was still open. `wait_until_served` then waits for
    /// no more than the task that is running.
    pub(super) fn end_round(&self) -> bool {
        let mut requests = lock(&self.requests);
        requests.round += 1;
        requests.due.clear();
        std::mem::take(&mut requests.open) > 0
    }

    /// Lets the thread end at once. It must follow the last `end_round`.
    pub(super) fn dismiss(&self) {
        lock(&self.requests).is_dismissed = true;
        self.thread.wake();
    }

    // The thread's side.

    /// Passes each request to `run`, which returns whether it ran the task, until none has come for
    /// a while.
    pub(super) fn serve(&self, run: impl Fn(&dyn Awaited) -> bool) {
        while self.wait_for_request() {
            let task = self.start_next();
            let was_needed = task.as_deref().is_some_and(&run);
            let mut requests = lock(&self.requests);
            (requests.running, requests.was_needed) = (None, was_needed);
            drop(requests);
            self.worker.wake();
        }
    }

    /// Returns false if the thread must end.
    fn wait_for_request(&self) -> bool {
        self.thread.block_until(Deadline::after(LINGER), || {
            let requests = lock(&self.requests);
            !requests.due.is_empty() || requests.is_dismissed
        });
        let mut requests = lock(&self.requests);
        requests.has_thread = !requests.due.is_empty();
        requests.was_needed &= requests.has_thread;
        requests.has_thread
    }

    fn start_next(&self) -> Option<Arc<dyn Awaited>> {
        let mut requests = lock(&self.requests);
        requests.running = requests.due.pop_front().and_then(|task| task.upgrade());
        requests.running.clone()
    }
}
