//! Where a task with a handle waits, and where it has been forwarded to.

use std::iter::successors;
use std::sync::Arc;

use super::state::Snapshot;
use crate::once_box::OnceBox;
use crate::task::{Host, Location};

/// A pool or a scheduler that has accepted a task.
#[derive(Clone)]
pub(in crate::task) struct Address {
    pub(in crate::task) host: Arc<dyn Host>,
    /// `None` if the host gave the task to a policy instead.
    pub(in crate::task) location: Option<Location>,
    /// How many pools the task had left before it came here.
    pub(in crate::task) departures: u32,
}

impl Address {
    /// The task's location, if in `state` it still waits at this address.
    #[inline]
    pub(in crate::task) fn holds(&self, state: Snapshot) -> Option<&Location> {
        self.location.as_ref().filter(|_| state.is_waiting_after(self.departures))
    }

    /// Whether the task has left this address without running.
    pub(in crate::task) fn has_been_left(&self, state: Snapshot) -> bool {
        state.departures() > self.departures
    }
}

/// The addresses that a task has had since its first. The list only grows, so it needs no lock.
pub(super) struct Forwards(OnceBox<(Address, Self)>);

impl Forwards {
    pub(super) fn new() -> Self {
        Self(OnceBox::new())
    }

    pub(super) fn push(&self, address: &Address) {
        let (mut list, mut is_added) = (self, false);
        while !is_added {
            let (found, rest) = list.0.get_or_init(|| (address.clone(), Self::new()));
            is_added = found.departures == address.departures && found.location == address.location;
            list = rest;
        }
    }

    /// Two submitters may add their addresses out of order, so this goes by the departures.
    pub(super) fn latest(&self) -> Option<&Address> {
        let entries = successors(self.0.get(), |(_, rest)| rest.0.get());
        entries.map(|(address, _)| address).max_by_key(|address| address.departures)
    }
}

impl Drop for Forwards {
    #[inline]
    fn drop(&mut self) {
        // Unlinked one by one, since a long list would overflow the stack.
        let mut next = self.0.take();
        while let Some(mut entry) = next {
            next = entry.1.0.take();
        }
    }
}
