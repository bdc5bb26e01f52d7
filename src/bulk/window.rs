//! Values that are numbered as they come, and leave in any order.

use std::collections::{BTreeMap, VecDeque};

/// Recent values are found by index. One that stays long after its neighbours moves to a map, so
/// that the gaps behind it do not take ever more memory.
pub(super) struct Window<T> {
    stragglers: BTreeMap<usize, T>,
    recent: VecDeque<Option<T>>,
    first_recent: usize,
    len: usize,
}

impl<T> Window<T> {
    pub(super) fn new() -> Self {
        Self { stragglers: BTreeMap::new(), recent: VecDeque::new(), first_recent: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn next_number(&self) -> usize {
        self.first_recent + self.recent.len()
    }

    pub(super) fn push(&mut self, value: T) {
        self.recent.push_back(Some(value));
        self.len += 1;
    }

    pub(super) fn get(&self, number: usize) -> Option<&T> {
        match number.checked_sub(self.first_recent) {
            Some(index) => self.recent.get(index)?.as_ref(),
            None => self.stragglers.get(&number),
        }
    }

    pub(super) fn remove_if(
        &mut self,
        number: usize,
        wanted: impl FnOnce(&T) -> bool,
    ) -> Option<T> {
        self.get(number).filter(|value| wanted(value))?;
        self.len -= 1;
        let removed = match number.checked_sub(self.first_recent) {
            Some(index) => self.recent[index].take(),
            None => self.stragglers.remove(&number),
        };
        while self.recent.front().is_some_and(Option::is_none) || self.recent.len() > 4 * self.len {
            self.stragglers
                .extend(self.recent.pop_front().flatten().map(|value| (self.first_recent, value)));
            self.first_recent += 1;
        }
        removed
    }

    /// Oldest first.
    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.stragglers.values().chain(self.recent.iter().flatten())
    }
}
