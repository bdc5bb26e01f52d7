//! A min-heap from which any entry can be removed, so that a cancel leaves nothing behind.
//!
//! An insert, and the removal of an entry that is not due soon, take constant time on average.

use crate::wait::Moment;

/// Wide nodes make a shallow tree, whose siblings share cache lines.
const ARITY: usize = 4;

/// Names one entry, and never another.
#[derive(Clone, Copy)]
pub(super) struct TimerId {
    pub(super) slot: u32,
    pub(super) serial: u64,
}

/// The order is by time, and then by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    due: Moment,
    serial: u64,
    slot: u32,
}

pub(super) struct Heap<T> {
    nodes: Vec<Node>,
    /// By slot. The positions stand apart, since they change whenever a node moves.
    values: Vec<Option<T>>,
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

    /// The caller keeps the length below `u32::MAX`.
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
        self.settle(self.nodes.len() - 1, node);
        TimerId { slot, serial: node.serial }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.remove_at(0)
    }

    pub(super) fn remove(&mut self, ticket: TimerId) -> Option<T> {
        let position = *self.positions.get(ticket.slot as usize)? as usize;
        self.nodes.get(position).filter(|node| node.serial == ticket.serial)?;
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
            self.settle(self.nodes.len() - 1, node);
        }
        gone.sort_unstable();
        gone.into_iter().filter_map(|node| self.vacate(node.slot)).collect()
    }

    fn remove_at(&mut self, position: usize) -> Option<T> {
        let removed = *self.nodes.get(position)?;
        let last = self.nodes.pop()?;
        if position < self.nodes.len() {
            self.settle(position, last);
        }
        self.vacate(removed.slot)
    }

    fn vacate(&mut self, slot: u32) -> Option<T> {
        self.free_slots.push(slot);
        self.values[slot as usize].take()
    }

    /// Moves the hole at `position` up or down to where `node` belongs, and fills it.
    fn settle(&mut self, mut position: usize, node: Node) {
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
