//! A collection whose values are numbered as they arrive, and can be removed in any order.

use std::collections::{BTreeMap, VecDeque};

/// Recent values are in a deque, and are found by index. A value that stays long after its
/// neighbours have gone moves to a map, so that the gaps after it do not take ever more memory.
pub(super) struct Window<T> {
    /// The values whose numbers are below `first_recent`.
    stragglers: BTreeMap<usize, T>,
    recent: VecDeque<Option<T>>,
    /// The number of `recent[0]`.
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

    /// The number that the next pushed value will have.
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

    /// Removes the value with this number, if there is one and `wanted` accepts it.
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
        // Shorten the deque until it starts with a value, and is at most four times `len` long.
        while self.recent.front().is_some_and(Option::is_none) || self.recent.len() > 4 * self.len {
            self.stragglers
                .extend(self.recent.pop_front().flatten().map(|value| (self.first_recent, value)));
            self.first_recent += 1;
        }
        removed
    }

    pub(super) fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        match number.checked_sub(self.first_recent) {
            Some(index) => self.recent.get_mut(index)?.as_mut(),
            None => self.stragglers.get_mut(&number),
        }
    }

    /// The lowest number in use, or the next one if there is none.
    pub(super) fn oldest_number(&self) -> usize {
        self.stragglers.keys().next().copied().unwrap_or(self.first_recent)
    }

    /// Oldest first.
    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.stragglers.values().chain(self.recent.iter().flatten())
    }
}

#[cfg(all(test, not(feature = "test-facade")))]
mod tests {
    use std::collections::BTreeMap;

    use super::Window;

    #[test]
    fn the_window_behaves_like_a_map() {
        for seed in 0..100 {
            let (mut random, mut window, mut model) =
                (fastrand::Rng::with_seed(seed), Window::new(), BTreeMap::new());
            for value in 0..3000 {
                let next = window.next_number();
                if random.u8(..4) == 0 {
                    window.push(value);
                    model.insert(next, value);
                } else {
                    // Mostly remove recent values, so that some old ones become stragglers.
                    let reach = if random.u8(..10) == 0 { next } else { next.min(8) };
                    let number = next - random.usize(..=reach);
                    assert_eq!(
                        window.remove_if(number, |_| true),
                        model.remove(&number),
                        "seed {seed}"
                    );
                }
                assert!(
                    window.len() == model.len() && window.values().eq(model.values()),
                    "seed {seed}"
                );
            }
        }
    }
}
