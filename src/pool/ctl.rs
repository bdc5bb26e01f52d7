//! The control word: the run state, the worker count and the pool's sizes in one `u64`.
//!
//! ```text
//! | state: 3 | vetoed: 1 | retiring: 1 | max: 14 | core: 14 | starting: 14 | running: 14 |
//! ```
//!
//! `retiring` is set while one worker checks whether it can retire, and `vetoed` when someone has
//! objected to that. A submit to a pool that is not growing or shrinking only reads the word.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU64, fence_after_rmw};

const COUNT_BITS: u32 = 14;

/// The most threads that a pool can have.
pub(super) const MAX_THREADS: usize = (1 << COUNT_BITS) - 1;

const RUNNING: u64 = 1;
const STARTING: u64 = RUNNING << COUNT_BITS;
const CORE: u64 = STARTING << COUNT_BITS;
const MAX: u64 = CORE << COUNT_BITS;
const RETIRING: u64 = MAX << COUNT_BITS;
const VETOED: u64 = RETIRING << 1;
const STATE: u64 = VETOED << 1;

/// Where a pool is in its life. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RunState {
    /// It takes tasks and runs them.
    Running,
    /// It takes no more tasks, but runs those in its queue.
    Shutdown,
    /// It takes no more tasks and starts none from its queue.
    Stop,
    /// Its workers have left, and the `on_terminated` hook is running.
    Tidying,
    /// It has finished.
    Terminated,
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Shutdown => "shutting down",
            Self::Stop => "stopping",
            Self::Tidying => "tidying",
            Self::Terminated => "terminated",
        })
    }
}

/// The control word at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Snapshot(u64);

impl Snapshot {
    #[inline]
    fn count(self, unit: u64) -> usize {
        (self.0 / unit) as usize & MAX_THREADS
    }

    pub(super) fn state(self) -> RunState {
        use RunState::{Running, Shutdown, Stop, Terminated, Tidying};
        [Running, Shutdown, Stop, Tidying, Terminated][(self.0 / STATE) as usize]
    }

    #[inline]
    pub(super) fn has_reached(self, state: RunState) -> bool {
        self.0 >= state as u64 * STATE
    }

    #[inline]
    pub(super) fn is_shut_down(self) -> bool {
        self.has_reached(RunState::Shutdown)
    }

    /// Workers whose threads exist.
    #[inline]
    pub(super) fn running(self) -> usize {
        self.count(RUNNING)
    }

    /// Thread starts that may yet fail.
    #[inline]
    pub(super) fn starting(self) -> usize {
        self.count(STARTING)
    }

    /// What counts against core and max.
    #[inline]
    pub(super) fn workers(self) -> usize {
        self.running() + self.starting()
    }

    #[inline]
    pub(super) fn core(self) -> usize {
        self.count(CORE)
    }

    #[inline]
    pub(super) fn max(self) -> usize {
        self.count(MAX)
    }

    /// Whether a worker has proposed to retire, and nobody has objected.
    #[inline]
    fn may_lose_worker(self) -> bool {
        self.0 & (RETIRING | VETOED) == RETIRING
    }

    /// The word with any proposed retirement called off.
    fn vetoed(self) -> u64 {
        if self.may_lose_worker() { self.0 | VETOED } else { self.0 }
    }

    #[inline]
    pub(super) fn is_above_max(self) -> bool {
        self.running() > self.max()
    }

    /// A pool with a core size of 0 still needs one worker.
    #[inline]
    pub(super) fn is_below_core(self) -> bool {
        self.workers() < self.core().max(1)
    }

    #[inline]
    pub(super) fn is_at_max(self) -> bool {
        self.workers() >= self.max()
    }
}

fn sizes(core: usize, max: usize) -> u64 {
    assert!(core <= max && max <= MAX_THREADS);
    core as u64 * CORE + max as u64 * MAX
}

pub(super) struct Ctl(AtomicU64);

impl Ctl {
    pub(super) fn new(core: usize, max: usize) -> Self {
        Self(AtomicU64::new(sizes(core, max)))
    }

    #[inline]
    pub(super) fn load(&self) -> Snapshot {
        // Acquire: pairs with `update`, so that we see the permit of each task that grew the pool.
        Snapshot(self.0.load(Acquire))
    }

    /// Applies a transition unless it gives `None`, and returns the word that it was applied to.
    fn update(&self, transition: impl Fn(Snapshot) -> Option<u64>) -> Option<Snapshot> {
        // Release: pairs with `load`.
        let applied = self.0.fetch_update(Release, Relaxed, |word| transition(Snapshot(word)));
        if applied.is_ok() {
            // Pairs with the fences of submitters, and of those who wait for this word to change.
            fence_after_rmw();
        }
        applied.ok().map(Snapshot)
    }

    /// Returns false if the pool had already got that far.
    pub(super) fn advance_to(&self, state: RunState) -> bool {
        let advance = |ctl: Snapshot| ctl.0 % STATE + state as u64 * STATE;
        self.update(|ctl| (!ctl.has_reached(state)).then(|| advance(ctl))).is_some()
    }

    /// Counts a start against core and max, if the word is still `seen`, and that is below max.
    pub(super) fn begin_start(&self, seen: Snapshot) -> bool {
        self.update(|ctl| (ctl == seen && !ctl.is_at_max()).then_some(ctl.0 + STARTING)).is_some()
    }

    /// Ends a start, and returns the number of running workers.
    pub(super) fn end_start(&self, succeeded: bool) -> usize {
        let gained = u64::from(succeeded) * RUNNING;
        let before = self.update(|ctl| Some(ctl.0 - STARTING + gained));
        before.map_or(0, Snapshot::running) + usize::from(succeeded)
    }

    /// Changes the sizes. A retirement that was proposed under the old ones is vetoed.
    pub(super) fn resize(&self, core: usize, max: usize) {
        self.update(|ctl| Some(ctl.vetoed() - sizes(ctl.core(), ctl.max()) + sizes(core, max)));
    }

    /// Takes a worker off the count, if there are more than max. A retirement that counted on this
    /// worker is vetoed.
    pub(super) fn leave_if_above_max(&self) -> bool {
        self.update(|ctl| ctl.is_above_max().then(|| ctl.vetoed() - RUNNING)).is_some()
    }

    /// Takes a worker off the count, after shutdown.
    pub(super) fn leave(&self) {
        self.update(|ctl| Some(ctl.0 - RUNNING));
    }

    /// Takes a worker off the count if more run than `floor` gives for the core size, and
    /// `can_spare` says that the number left is enough.
    ///
    /// A submitter takes its permit, fences and calls `load_to_rely_on`. We set `retiring`, fence
    /// and count the permits. So either we count its task, or it sees the flag and vetoes, or it
    /// sees that we have gone. No task is ever queued for a worker that then leaves.
    pub(super) fn retire(
        &self,
        floor: impl Fn(usize) -> usize,
        can_spare: impl FnOnce(usize) -> bool,
    ) -> bool {
        let may_propose =
            |ctl: Snapshot| ctl.0 & RETIRING == 0 && ctl.running() > floor(ctl.core());
        let Some(ctl) = self.update(|ctl| may_propose(ctl).then_some(ctl.0 | RETIRING)) else {
            return false;
        };
        let spare = can_spare(ctl.running() - 1);
        let leaves = |ctl: Snapshot| spare && ctl.may_lose_worker();
        let conclude =
            |ctl: Snapshot| Some((ctl.0 & !(RETIRING | VETOED)) - u64::from(leaves(ctl)) * RUNNING);
        self.update(conclude).is_some_and(leaves)
    }

    /// Loads the word for a submitter that holds a permit. None of the workers that it counts will
    /// retire without having seen that permit.
    #[inline]
    pub(super) fn load_to_rely_on(&self) -> Snapshot {
        let ctl = self.load();
        if ctl.may_lose_worker() { self.veto_and_load() } else { ctl }
    }

    #[cold]
    fn veto_and_load(&self) -> Snapshot {
        loop {
            self.update(|ctl| ctl.may_lose_worker().then_some(ctl.vetoed()));
            let ctl = self.load();
            if !ctl.may_lose_worker() {
                return ctl;
            }
        }
    }
}
