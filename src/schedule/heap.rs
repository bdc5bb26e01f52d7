//! A min-heap from which any entry can be removed, so that a cancel leaves nothing behind.
//!
//! An insert, and the removal of an entry that is not due soon, take constant time on average.

use crate::wait::Moment;

/// Wide nodes make a shallow tree, whose siblings share cache lines.
const ARITY: usize = 4;

/// Identifies one entry. Slots are reused but serial numbers are not, so the id of a removed entry
/// never matches a later one.
#[derive(Clone, Copy)]
pub(super) struct TimerId {
    pub(super) slot: u32,
    pub(super) serial: u64,
}

/// Nodes are ordered by due time, and then by order of insertion.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    due: Moment,
    serial: u64,
    slot: u32,
}

pub(super) struct Heap<T> {
    /// The tree, in the usual array layout.
    nodes: Vec<Node>,
    /// Indexed by slot. A value keeps its slot while its node moves.
    values: Vec<Option<T>>,
    /// For each slot, the index of its node in `nodes`. These are stored apart from the values,
    /// since they change whenever a node moves.
    positions: Vec<u32>,
    free_slots: Vec<u32>,
    next_serial: u64,
}

impl<T> Heap<T> {
    pub(super) fn new() -> Self {
        Self {
            nodes: Vec::new(),
            values: Vec::new(),
            positions: Vec::new(),
            free_slots: Vec::new(),
            next_serial: 0,
        }
    }

    pub(super) fn first_due(&self) -> Option<Moment> {
        self.nodes.first().map(|node| node.due)
    }

    /// The caller must keep the number of entries below `u32::MAX`.
    pub(super) fn insert(&mut self, due: Moment, value: T) -> TimerId {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.values.push(None);
            self.positions.push(0);
            self.values.len() as u32 - 1
        });
        self.values[slot as usize] = Some(value);
        let node = Node { due, serial: self.next_serial, slot };
        self.next_serial += 1;
        self.nodes.push(node);
        self.sift(self.nodes.len() - 1, node);
        TimerId { slot, serial: node.serial }
    }

    /// Removes the entry that is due first, even if its time has not come.
    pub(super) fn pop(&mut self) -> Option<T> {
        self.remove_at(0)
    }

    /// Returns `None` if the entry has already been removed.
    pub(super) fn remove(&mut self, timer: TimerId) -> Option<T> {
        let position = *self.positions.get(timer.slot as usize)? as usize;
        self.nodes.get(position).filter(|node| node.serial == timer.serial)?;
        self.remove_at(position)
    }

    /// Removes the entries that `unwanted` picks, and returns them in the order of their times.
    pub(super) fn extract(&mut self, unwanted: impl Fn(Moment, &T) -> bool) -> Vec<T> {
        let value = |node: &Node| self.values[node.slot as usize].as_ref();
        let is_unwanted = |node: &Node| value(node).is_some_and(|value| unwanted(node.due, value));
        let (mut gone, kept): (Vec<_>, Vec<_>) = self.nodes.iter().copied().partition(is_unwanted);
        self.nodes.clear();
        for node in kept {
            self.nodes.push(node);
            self.sift(self.nodes.len() - 1, node);
        }
        gone.sort_unstable();
        gone.into_iter().filter_map(|node| self.free_slot(node.slot)).collect()
    }

    fn remove_at(&mut self, position: usize) -> Option<T> {
        let removed = *self.nodes.get(position)?;
        let last = self.nodes.pop()?;
        if position < self.nodes.len() {
            self.sift(position, last);
        }
        self.free_slot(removed.slot)
    }

    fn free_slot(&mut self, slot: u32) -> Option<T> {
        self.free_slots.push(slot);
        self.values[slot as usize].take()
    }

    /// Moves the hole at `position` up or down to where `node` belongs, and fills it.
    fn sift(&mut self, mut position: usize, node: Node) {
        loop {
            let parent = position.checked_sub(1).map(|before| before / ARITY);
            let least_child = || {
                let children =
                    ARITY * position + 1..self.nodes.len().min(ARITY * (position + 1) + 1);
                children.min_by_key(|&child| self.nodes[child])
            };
            let upward = parent.filter(|&parent| node < self.nodes[parent]);
            let Some(next) =
                upward.or_else(|| least_child().filter(|&child| self.nodes[child] < node))
            else {
                return self.put(position, node);
            };
            self.put(position, self.nodes[next]);
            position = next;
        }
    }

    fn put(&mut self, position: usize, node: Node) {
        self.nodes[position] = node;
        self.positions[node.slot as usize] = position as u32;
    }
}

#[cfg(all(test, not(feature = "test-facade")))]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use super::Heap;
    use crate::wait::Moment;

    #[test]
    fn the_heap_behaves_like_an_ordered_set() {
        for seed in 0..100 {
            let (mut random, start) = (fastrand::Rng::with_seed(seed), Moment::now());
            let (mut heap, mut model, mut timers) = (Heap::new(), BTreeSet::new(), Vec::new());
            for id in 0..3000 {
                let due = start.plus(Duration::from_nanos(random.u64(..100)));
                match random.u32(..1000) {
                    0 => {
                        let later = model.split_off(&(due, 0));
                        assert!(
                            heap.extract(|at, _| at >= due).into_iter().eq(later),
                            "seed {seed}"
                        );
                    }
                    1..200 => assert_eq!(heap.pop(), model.pop_first(), "seed {seed}"),
                    // Most of these ids are stale, and newer entries have reused their slots.
                    200..500 if !timers.is_empty() => {
                        let (timer, entry) = timers[random.usize(..timers.len())];
                        assert_eq!(heap.remove(timer), model.take(&entry), "seed {seed}");
                    }
                    _ => {
                        timers.push((heap.insert(due, (due, id)), (due, id)));
                        model.insert((due, id));
                    }
                }
                assert_eq!(heap.first_due(), model.first().map(|&(due, _)| due), "seed {seed}");
            }
        }
    }
}
