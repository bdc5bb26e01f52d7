//! Makes up for a wait inside a future's poll.

use crate::sync::thread;

/// An executor may be woken through its thread's park token, which our own parking uses up. This
/// sets the token again. That is harmless if it was not set, since a park may end for no reason.
pub(crate) struct ParkToken(());

impl ParkToken {
    pub(crate) fn restored_on_drop() -> Self {
        Self(())
    }
}

impl Drop for ParkToken {
    fn drop(&mut self) {
        thread::current().unpark();
    }
}
