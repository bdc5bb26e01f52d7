//! Knows which pool is waiting for the current thread, so that the thread never waits for that
//! pool.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{Counter, thread_local};

// Without destructors, so that they outlast the thread-locals of users.
thread_local! {
    static EMPLOYER: Cell<Option<PoolId>> = const { Cell::new(None) };
    static CALLED_BY: Cell<Option<PoolId>> = const { Cell::new(None) };
}

pub(super) fn is_in_any_callback() -> bool {
    CALLED_BY.with(Cell::get).is_some()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PoolId(pub(super) u64);

impl PoolId {
    pub(super) fn unique() -> Self {
        static NEXT: Counter = Counter::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// Marks the current thread as one that this pool started, for the rest of its life.
    pub(super) fn employ_this_thread(self) {
        EMPLOYER.with(|employer| employer.set(Some(self)));
    }

    /// Runs a thread factory or a termination hook, which must not unwind.
    pub(super) fn call_back<R>(self, user_code: impl FnOnce() -> R) -> R {
        let outer = CALLED_BY.with(|caller| caller.replace(Some(self)));
        let result = user_code();
        CALLED_BY.with(|caller| caller.set(outer));
        result
    }

    pub(super) fn is_calling_back(self) -> bool {
        CALLED_BY.with(Cell::get) == Some(self)
    }

    /// Whether this pool may need the current thread in order to get on.
    pub(super) fn needs_this_thread(self) -> bool {
        EMPLOYER.with(Cell::get) == Some(self) || self.is_calling_back()
    }
}
