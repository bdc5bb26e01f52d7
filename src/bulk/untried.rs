//! The tasks of a `Completions` that the waiting thread has yet to try to end by itself.

use std::collections::BTreeSet;

use crate::pool::{PoolId, pool_of_this_thread};

/// Each task is tried once, in order, and again only when something has changed for it.
pub(super) struct Untried {
    /// This task and all later ones have never been tried.
    next: usize,
    again: BTreeSet<usize>,
    /// What a thread can do for a task depends on whose worker it is. `None` is no pool's.
    tried_by: Option<PoolId>,
}

impl Untried {
    pub(super) fn new() -> Self {
        Self { next: 0, again: BTreeSet::new(), tried_by: None }
    }

    pub(super) fn first(&self) -> usize {
        self.again.first().copied().unwrap_or(self.next)
    }

    pub(super) fn pop_first(&mut self) {
        if self.again.pop_first().is_none() {
            self.next += 1;
        }
    }

    pub(super) fn try_again(&mut self, number: usize) {
        if number < self.next {
            self.again.insert(number);
        }
    }

    /// For a task that has finished.
    pub(super) fn forget(&mut self, number: usize) {
        self.again.remove(&number);
    }

    pub(super) fn reset_if_in_another_pool(&mut self, oldest: usize) {
        let current = pool_of_this_thread();
        if self.tried_by != current {
            *self = Self { next: oldest, again: BTreeSet::new(), tried_by: current };
        }
    }
}
