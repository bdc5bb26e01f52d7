//! Job ids, and a cheap way to make unique ones.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use uuid::Uuid;

use crate::sync::{Counter, thread_local};

/// A job's 128-bit id, which stays the same across attempts, restarts and machines. It prints as a
/// UUID.
///
/// ```
/// use ctlpool::overflow::JobId;
///
/// assert_eq!(JobId::from(255).to_string(), "00000000-0000-0000-0000-0000000000ff");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u128);

impl From<u128> for JobId {
    fn from(bits: u128) -> Self {
        Self(bits)
    }
}

impl From<JobId> for u128 {
    fn from(id: JobId) -> Self {
        id.0
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_u128(self.0).hyphenated().fmt(f)
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JobId({self})")
    }
}

/// Makes ids by combining one random UUID with a serial number. Asking the system for random bits
/// for each id would cost more than running a job.
pub(crate) struct IdSource(u128);

impl IdSource {
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    #[inline]
    pub(crate) fn id(&self, serial: u64) -> JobId {
        JobId(self.0 ^ u128::from(serial))
    }
}

/// Returns a number that no other call in this process returns. Each thread reserves a block of
/// numbers at a time, so most calls touch no shared memory.
#[inline]
pub(crate) fn next_serial() -> u64 {
    const BLOCK: u64 = 1 << 16;
    static NEXT_BLOCK: Counter = Counter::new(0);
    thread_local! {
        static NEXT: Cell<u64> = const { Cell::new(0) };
    }
    NEXT.with(|next| {
        let serial = match next.get() {
            used_up if used_up % BLOCK == 0 => NEXT_BLOCK.fetch_add(BLOCK, Relaxed),
            serial => serial,
        };
        next.set(serial + 1);
        serial
    })
}
