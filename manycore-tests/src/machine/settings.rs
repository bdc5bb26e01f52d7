//! What can be chosen about a machine.

use super::costs::{MS, NS, Time};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// At most 128.
    pub(crate) cores: usize,
    /// How long a cache line takes from one core to another. A hand-over takes two transfers.
    pub(crate) transfer: Time,
    pub(crate) seed: u64,
    /// How long a thread keeps its core while others wait for one.
    pub(crate) time_slice: Time,
    pub(crate) stalls: Option<Stalls>,
    /// A run of more steps than this counts as a livelock.
    pub(crate) step_limit: u64,
}

/// Stops threads at random steps, as an interrupt or a hypervisor does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stalls {
    /// The mean number of steps, of all threads together, between two stalls.
    pub(crate) every: u64,
    pub(crate) longest: Time,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cores: 2,
            transfer: 33 * NS,
            seed: 1,
            time_slice: 3 * MS,
            stalls: None,
            step_limit: 2_000_000_000,
        }
    }
}
