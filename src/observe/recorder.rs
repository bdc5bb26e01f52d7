//! Tells one `metrics` recorder from another.

use std::ptr;

/// A pool keeps to the recorder that was in force when it was built. That may be a thread's local
/// one, which cannot be asked for a metric again from elsewhere.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RecorderId(usize);

impl RecorderId {
    pub(super) fn current() -> Self {
        Self(metrics::with_recorder(|recorder| ptr::from_ref(recorder).addr()))
    }

    pub(super) fn is_current(self) -> bool {
        self == Self::current()
    }
}
