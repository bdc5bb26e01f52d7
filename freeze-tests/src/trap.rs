//! Stops a thread before a chosen atomic step, and counts what a thread does.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use crate::waiting::eventually;

/// What a thread has done behind the door.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Costs {
    pub(crate) locks: usize,
    pub(crate) spins: usize,
    pub(crate) read_modify_writes: usize,
    /// Parks, unparks and yields.
    pub(crate) system_calls: usize,
}

thread_local! {
    static ARMED: RefCell<Option<(usize, Arc<Trap>)>> = const { RefCell::new(None) };
    static COSTS: Cell<Costs> = Cell::default();
}

pub(crate) fn charge(item: impl FnOnce(&mut Costs) -> &mut usize) {
    let mut costs = COSTS.get();
    *item(&mut costs) += 1;
    COSTS.set(costs);
}

/// The costs of this thread since the last call.
pub(crate) fn take_costs() -> Costs {
    COSTS.take()
}

/// Called before each atomic step.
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

/// Ends the part of this thread's work that is under test. Going to sleep does so too.
pub(crate) fn disarm() {
    if let Some((_, trap)) = ARMED.take() {
        trap.missed.store(true, SeqCst);
    }
}

pub(crate) struct Trap {
    step: usize,
    sprung: AtomicBool,
    missed: AtomicBool,
    thaw: Barrier,
}

impl Trap {
    /// Steps count from 1.
    pub(crate) fn before_step(step: usize) -> Arc<Self> {
        Arc::new(Self { step, sprung: false.into(), missed: false.into(), thaw: Barrier::new(2) })
    }

    pub(crate) fn arm_this_thread(self: &Arc<Self>) {
        ARMED.set(Some((self.step, self.clone())));
    }

    /// Waits until the thread is frozen, or has finished in fewer steps.
    pub(crate) fn has_sprung(&self) -> bool {
        eventually("the victim stops", || self.sprung.load(SeqCst) || self.missed.load(SeqCst));
        self.sprung.load(SeqCst)
    }

    pub(crate) fn thaw(&self) {
        self.thaw.wait();
    }
}
