//! Records which pool depends on the current thread, so that the thread never waits for that pool.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{Counter, thread_local};

// Without destructors, so that they outlast the thread-locals of users.
thread_local! {
    static STARTED_BY: Cell<Option<PoolId>> = const { Cell::new(None) };
    static CALLED_BY: Cell<Option<PoolId>> = const { Cell::new(None) };
}

/// Whether the current thread is inside `call_back`, of any pool.
pub(crate) fn is_in_any_callback() -> bool {
    CALLED_BY.with(Cell::get).is_some()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PoolId(u64);

impl PoolId {
    pub(crate) fn unique() -> Self {
        static NEXT: Counter = Counter::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub(crate) fn number(self) -> u64 {
        self.0
    }

    /// Marks the current thread as one that this pool started, for the rest of its life.
    pub(crate) fn adopt_this_thread(self) {
        STARTED_BY.with(|starter| starter.set(Some(self)));
    }

    /// Runs user code that this pool is waiting for: a thread factory, a termination hook, or a
    /// subscriber that is told of a failure. It
    /// must not unwind.
    pub(crate) fn call_back<R>(self, user_code: impl FnOnce() -> R) -> R {
        let outer = CALLED_BY.with(|caller| caller.replace(Some(self)));
        let result = user_code();
        CALLED_BY.with(|caller| caller.set(outer));
        result
    }

    #[inline]
    pub(crate) fn is_calling_back(self) -> bool {
        CALLED_BY.with(Cell::get) == Some(self)
    }

    /// Whether this pool may need the current thread in order to make progress.
    pub(crate) fn needs_this_thread(self) -> bool {
        STARTED_BY.with(Cell::get) == Some(self) || self.is_calling_back()
    }
}
