//! Stops a thread before a chosen atomic step, and counts what a thread does.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use crate::waiting::eventually;

/// The costly operations that a thread has made through the `sync` facade.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Costs {
    pub(crate) locks: usize,
    pub(crate) spins: usize,
    pub(crate) read_modify_writes: usize,
    /// Parks, unparks and yields.
    pub(crate) system_calls: usize,
}

thread_local! {
    /// This thread's trap, and the number of steps until it stops the thread.
    static ARMED: RefCell<Option<(usize, Arc<Trap>)>> = const { RefCell::new(None) };
    /// A trap that is not armed yet, and the number of parks and unparks until it is.
    static DEFERRED: RefCell<Option<(usize, Arc<Trap>)>> = const { RefCell::new(None) };
    static COSTS: Cell<Costs> = Cell::default();
}

/// Adds one to the field of this thread's costs that `item` selects.
pub(crate) fn count_cost(item: impl FnOnce(&mut Costs) -> &mut usize) {
    let mut costs = COSTS.get();
    *item(&mut costs) += 1;
    COSTS.set(costs);
}

/// The costs of this thread since the last call.
pub(crate) fn take_costs() -> Costs {
    COSTS.take()
}

/// Called before each atomic step. At the step that the trap was set for, it blocks until `thaw`.
pub(crate) fn step() {
    let sprung = ARMED.with_borrow_mut(|armed| {
        let (steps_left, _) = armed.as_mut()?;
        *steps_left -= 1;
        armed.take_if(|(steps_left, _)| *steps_left == 0)
    });
    if let Some((_, trap)) = sprung {
        trap.sprung.store(true, SeqCst);
        trap.thaw.wait();
    }
}

/// Removes this thread's trap, because the work under test has ended. Going to sleep does so too.
pub(crate) fn disarm() {
    if let Some((_, trap)) = ARMED.take() {
        trap.missed.store(true, SeqCst);
    }
}

/// Called as the last thing before a park, and after an unpark.
pub(crate) fn count_park_or_unpark() {
    match DEFERRED.take() {
        Some((1, trap)) => trap.arm_this_thread(),
        later => DEFERRED.set(later.map(|(left, trap)| (left - 1, trap))),
    }
}

/// A breakpoint for one thread, the victim, shared with the test that controls it.
pub(crate) struct Trap {
    step: usize,
    armed: AtomicBool,
    /// The victim has reached the step, and stopped.
    sprung: AtomicBool,
    /// The victim finished without reaching the step.
    missed: AtomicBool,
    thaw: Barrier,
}

impl Trap {
    /// A trap that stops its victim before this step, counting from 1.
    pub(crate) fn before_step(step: usize) -> Arc<Self> {
        let [armed, sprung, missed] = [false; 3].map(AtomicBool::new);
        Arc::new(Self { step, armed, sprung, missed, thaw: Barrier::new(2) })
    }

    pub(crate) fn arm_this_thread(self: &Arc<Self>) {
        ARMED.set(Some((self.step, self.clone())));
        self.armed.store(true, SeqCst);
    }

    /// Arms the trap once this thread has parked or unparked `count` times.
    pub(crate) fn arm_this_thread_after(self: &Arc<Self>, count: usize) {
        DEFERRED.set(Some((count, self.clone())));
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.armed.load(SeqCst)
    }

    /// Waits until the victim is frozen, and returns true, or has finished in fewer steps, and
    /// returns false.
    pub(crate) fn has_sprung(&self) -> bool {
        eventually("the victim stops", || self.sprung.load(SeqCst) || self.missed.load(SeqCst));
        self.sprung.load(SeqCst)
    }

    /// Lets the frozen victim continue.
    pub(crate) fn thaw(&self) {
        self.thaw.wait();
    }
}
