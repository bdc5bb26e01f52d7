//! The names of jobs.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use uuid::Uuid;

use crate::sync::{Counter, thread_local};

/// The 128 bits that a job keeps through every attempt, restart and machine. It prints as a UUID.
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

/// Makes ids from one random UUID and a count, since the system's randomness costs more than a job.
pub(super) struct IdSource(u128);

impl IdSource {
    pub(super) fn new() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    #[inline]
    pub(super) fn id(&self, serial: u64) -> JobId {
        JobId(self.0 ^ u128::from(serial))
    }
}

/// A number that no other call in this process returns. Each thread counts within its own block.
#[inline]
pub(super) fn next_serial() -> u64 {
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
