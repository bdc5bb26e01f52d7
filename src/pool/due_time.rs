//! When a recurring call is next due.

use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicU64, fence_after_rmw};
use crate::wait::Moment;

/// The `Moment` for which a call has been set, so that it is set only once.
pub(super) struct DueTime(AtomicU64);

impl DueTime {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(Moment::NEVER.to_bits()))
    }

    #[inline]
    pub(super) fn time(&self) -> Moment {
        Moment::from_bits(self.0.load(Relaxed))
    }

    /// Returns true if nothing was planned as early. The caller must then set the call.
    pub(super) fn bring_forward(&self, time: Moment) -> bool {
        let lower = |planned| (time.to_bits() < planned).then_some(time.to_bits());
        self.0.fetch_update(Relaxed, Relaxed, lower).is_ok()
    }

    /// Returns false if the call for `time` has been replaced by an earlier one.
    pub(super) fn finish(&self, time: Moment) -> bool {
        let never = Moment::NEVER.to_bits();
        let is_current = self.0.compare_exchange(time.to_bits(), never, Relaxed, Relaxed).is_ok();
        if is_current {
            // Pairs with the fence of a thread that finds the plan still there, and relies on it.
            fence_after_rmw();
        }
        is_current
    }
}
