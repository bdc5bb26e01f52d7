//! The threads of one scope: how they find tasks, recruit each other, and know when all is done.
//!
//! Tasks are not counted. A helper counts itself as *busy* from before it steals until its own
//! deque is empty. So when the owner's deque is empty and no helper is busy, there is no task.
//!
//! Those who look for a task count themselves as *searching*. A spawn pushes, fences, and calls for
//! help if nobody is. A searcher that stops, with a task or without, fences and looks again.

#![forbid(unsafe_code)]

use std::iter::successors;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::job::ScopedJob;
use crate::observe::{Event, SubmitContext};
use crate::once_box::OnceBox;
use crate::pool::PoolHandle;
use crate::sync::deque::{Steal, Stealer, Worker};
use crate::sync::{AtomicU64, Mutex, fence, fence_after_rmw, lock};
use crate::task::{Host, Job, Observed, Offer};
use crate::unwind::{Payload, abort_on_unwind, catch, message_of};
use crate::wait::{Deadline, Moment, Spinner, Stopwatch, WakerCell};

/// How long a thread looks for a task before it leaves, or sleeps.
const SEARCH: Duration = Duration::from_micros(10);

/// How long a helper leaves a scope alone. One that ends sooner is only slowed down by a thief.
const HEAD_START: Duration = Duration::from_micros(2);

type Task = ScopedJob<Member>;

/// A deque, which one thread at a time may borrow.
struct Bench {
    stealer: Stealer<Task>,
    vacant: Mutex<Option<Worker<Task>>>,
    next: OnceBox<Bench>,
}

impl Bench {
    fn new() -> Self {
        let deque = Worker::new_lifo();
        Self { stealer: deque.stealer(), vacant: Mutex::new(Some(deque)), next: OnceBox::new() }
    }
}

struct Crew {
    pool: PoolHandle,
    /// Helpers work in the span in which the scope began.
    stamp: Option<SubmitContext>,
    first_bench: Bench,
    /// Includes helpers that are on their way.
    searching: AtomicU64,
    busy_helpers: AtomicU64,
    owner_asleep: AtomicU64,
    ended: AtomicU64,
    owner: WakerCell,
    first_panic: Mutex<Option<Payload>>,
}

impl Crew {
    fn stealers(&self) -> impl Iterator<Item = &Stealer<Task>> {
        successors(Some(&self.first_bench), |bench| bench.next.get()).map(|bench| &bench.stealer)
    }

    fn has_tasks(&self) -> bool {
        self.stealers().any(|stealer| !stealer.is_empty())
    }

    fn search(&self, found: impl Fn() -> bool) -> bool {
        found() || self.pool.host().spinner().until(&mut Stopwatch::start(), SEARCH, found)
    }

    fn start_searching(&self) {
        self.searching.fetch_add(1, Relaxed);
    }

    fn stop_searching(&self) {
        self.searching.fetch_sub(1, Relaxed);
        // Pairs with the fence in `Member::push`.
        fence_after_rmw();
    }

    /// Must follow a fence.
    #[inline]
    fn call_for_help_if_unwatched(self: &Arc<Self>) {
        if self.searching.load(Relaxed) == 0 {
            self.call_for_help();
        }
    }

    #[inline(never)]
    fn call_for_help(self: &Arc<Self>) {
        if self.owner_asleep.load(Relaxed) != 0 && self.owner_asleep.swap(0, Relaxed) != 0 {
            self.owner.wake();
        } else if self.pool.has_spare_worker() {
            // This can call a subscriber and the thread factory, and drop the factory's error.
            self.pool.host().guard(|| self.recruit());
        }
    }

    fn recruit(self: &Arc<Self>) {
        self.start_searching();
        let spinner = self.pool.host().spinner();
        let recruit = Recruit(Some(Recruitment { crew: self.clone(), spinner }));
        let stamp = self.stamp.clone().map(|stamp| stamp.waiting_since(Moment::now()));
        let recruit = Observed::erase(recruit, stamp);
        // A refusal leaves the tasks to those who are here.
        let _ = self
            .pool
            .reserve(Duration::ZERO)
            .and_then(|place| place.fill(&mut Offer::new(recruit)));
    }

    fn note_panic(&self, payload: Payload) {
        let mut first = lock(&self.first_panic);
        if first.is_none() {
            let message = message_of(&payload).map(str::to_owned);
            *first = Some(payload);
            drop(first);
            self.pool.emit(Event::Panicked(message.as_deref()));
        } else {
            drop(first);
            self.pool.host().report(self.pool.host().caught(payload));
        }
    }
}

/// One thread's part in a scope.
pub(super) struct Member {
    crew: Arc<Crew>,
    deque: Worker<Task>,
}

impl Member {
    /// Runs `body`, and then every task. It returns, or unwinds, only when none is left.
    pub(super) fn lead<R>(pool: &PoolHandle, body: impl FnOnce(&Self) -> R) -> R {
        let crew = Arc::new(Crew {
            stamp: pool.stamp(true),
            pool: pool.clone(),
            first_bench: Bench::new(),
            searching: AtomicU64::new(0),
            busy_helpers: AtomicU64::new(0),
            owner_asleep: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            owner: WakerCell::new(),
            first_panic: Mutex::new(None),
        });
        let result = Self::on_bench(&crew, |owner| {
            let result = catch(|| body(owner)).map_err(|payload| crew.note_panic(payload));
            owner.finish();
            result
        });
        let first_panic = lock(&crew.first_panic).take();
        if let Some(payload) = first_panic {
            resume_unwind(payload);
        }
        result.expect("a panic of the body has been noted")
    }

    /// Borrows a vacant deque, or adds one, for as long as `work` takes.
    fn on_bench<R>(crew: &Arc<Crew>, work: impl FnOnce(&Self) -> R) -> R {
        let mut bench = &crew.first_bench;
        let deque = loop {
            match lock(&bench.vacant).take() {
                Some(deque) => break deque,
                None => bench = bench.next.get_or_init(Bench::new),
            }
        };
        let member = Self { crew: crew.clone(), deque };
        // Other threads may be running tasks that borrow from the owner's stack, so no thread may
        // leave early. All user code in `work` is caught; this covers whatever else could unwind.
        let result = abort_on_unwind(|| work(&member));
        *lock(&bench.vacant) = Some(member.deque);
        result
    }

    #[inline]
    pub(super) fn push(&self, task: Task) {
        self.deque.push(task);
        // Pairs with the fence of a thread that stops searching.
        fence(SeqCst);
        self.crew.call_for_help_if_unwatched();
    }

    fn run(&self, task: Task) {
        catch(|| task.run(self)).unwrap_or_else(|payload| self.crew.note_panic(payload));
    }

    fn run_own_tasks(&self) {
        while let Some(task) = self.deque.pop() {
            // A worker may have come free since these were spawned.
            if !self.deque.is_empty() {
                self.crew.call_for_help_if_unwatched();
            }
            self.run(task);
        }
        // Pairs with the fence of a helper that turns busy: if its theft emptied our deque, it was
        // counted before we go on.
        fence(Acquire);
    }

    /// For a searcher: runs what it can steal, and all that that leaves in its own deque.
    fn steal_and_run(&self) {
        let steal = |stealer: &Stealer<Task>| match stealer.steal_batch_and_pop(&self.deque) {
            Steal::Success(task) => Some(task),
            Steal::Empty | Steal::Retry => None,
        };
        let mut victims = self.crew.stealers().filter(|stealer| !stealer.is_empty());
        let Some(task) = victims.find_map(steal) else { return };
        self.crew.stop_searching();
        if self.crew.has_tasks() {
            self.crew.call_for_help_if_unwatched();
        }
        self.run(task);
        self.run_own_tasks();
        self.crew.start_searching();
    }

    /// The owner's work, after the body.
    fn finish(&self) {
        let crew = &*self.crew;
        self.run_own_tasks();
        crew.start_searching();
        // Acquire: pairs with `help`, for everything that the tasks did.
        let is_done = || crew.busy_helpers.load(Acquire) == 0;
        while !is_done() {
            if !crew.search(|| crew.has_tasks() || is_done()) {
                crew.owner_asleep.swap(1, Relaxed);
                crew.stop_searching();
                let is_called = || crew.owner_asleep.load(Relaxed) == 0;
                crew.owner
                    .block_until(Deadline::Never, || is_called() || crew.has_tasks() || is_done());
                crew.owner_asleep.swap(0, Relaxed);
                crew.start_searching();
            }
            self.steal_and_run();
        }
        crew.ended.store(1, Relaxed);
    }

    /// A helper's work. It comes as a searcher.
    fn help(&self) {
        let crew = &*self.crew;
        loop {
            if crew.search(|| crew.has_tasks() || crew.ended.load(Relaxed) != 0) && crew.has_tasks()
            {
                crew.busy_helpers.fetch_add(1, Relaxed);
                // Pairs with the fence in `run_own_tasks`.
                fence(Release);
                self.steal_and_run();
                // Release: pairs with `finish`.
                if crew.busy_helpers.fetch_sub(1, Release) == 1 {
                    crew.owner.wake();
                }
                continue;
            }
            crew.stop_searching();
            if !crew.has_tasks() {
                return;
            }
            crew.start_searching();
        }
    }
}

/// The task that makes a worker a helper. The scope may have ended by the time that it runs.
struct Recruit(Option<Recruitment>);

struct Recruitment {
    crew: Arc<Crew>,
    spinner: Spinner,
}

impl Job for Recruit {
    type Output = ();

    fn run(mut self) {
        if let Some(Recruitment { crew, spinner }) = self.0.take() {
            let has_ended = || crew.ended.load(Relaxed) != 0;
            if !spinner.until(&mut Stopwatch::start(), HEAD_START, has_ended) {
                Member::on_bench(&crew, Member::help);
            }
        }
    }
}

impl Drop for Recruit {
    fn drop(&mut self) {
        self.0.as_ref().inspect(|unused| unused.crew.stop_searching());
    }
}
