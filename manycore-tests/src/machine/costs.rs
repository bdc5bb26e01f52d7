//! Simulated time, and what each step costs. The figures are those of an AMD Zen 5 under Linux, in
//! a virtual machine. The scene `calibrate` shows how well they fit.

use std::time::Duration;

/// Picoseconds.
pub(crate) type Time = u64;
pub(crate) const NS: Time = 1000;
pub(crate) const US: Time = 1000 * NS;
pub(crate) const MS: Time = 1000 * US;

/// An access that hits the cache, with its share of the plain instructions around it.
pub(super) const HIT: Time = 400;
/// A locked instruction or a fence, once it has its line.
pub(super) const LOCKED: Time = 4400;
/// How long a core can still use a line that has just come, although another has asked for it.
pub(super) const GRACE: Time = 3 * NS;
pub(super) const PAUSE: Time = 22 * NS;
pub(super) const CLOCK_READ: Time = 21 * NS;

/// A system call that finds nothing to do.
pub(super) const SYSTEM_CALL: Time = 300 * NS;
pub(super) const CONTEXT_SWITCH: Time = 1200 * NS;
/// What it costs a thread to wake another on an idle core, most of it in the hypervisor.
pub(super) const WAKE_CALL: Time = 8 * US;
/// How long an idle core takes to start running a thread.
pub(super) const WAKE_DELAY: Time = 20 * US;
pub(super) const SPAWN: Time = 15 * US;
/// Linux ends a timed sleep this much late.
pub(super) const TIMER_SLACK: Time = 50 * US;

pub(super) const STORE_BUFFER_ENTRIES: usize = 64;
/// How many lines can be on their way to one core.
pub(super) const FILL_BUFFERS: usize = 16;
/// How many strides the hardware prefetcher runs ahead.
pub(super) const PREFETCH_DEPTH: isize = 4;

/// Varies a cost by up to a tenth either way.
pub(super) fn jitter(cost: Time, random: &mut fastrand::Rng) -> Time {
    cost - cost / 10 + random.u64(..=cost / 5)
}

/// `None` if it is so long that it might as well be for ever.
pub(crate) fn from_duration(length: Duration) -> Option<Time> {
    (length < Duration::from_secs(24 * 3600)).then(|| length.as_nanos() as Time * NS)
}
