//! Which pools' workers are waiting for which other pools, so that a cycle can be broken.
//!
//! A worker adds its edge, fences, and then reads all the others. So of the workers whose edges
//! make up a cycle, the last to come sees the whole of it.

use std::iter::successors;
use std::sync::atomic::Ordering::Relaxed;

use super::context::PoolId;
use crate::global::global;
use crate::once_box::OnceBox;
use crate::sync::{AtomicU64, fence_after_rmw};
use crate::wait::WaitList;

global! {
    /// A list that only grows, to the most edges that there have been at once.
    static EDGES: Slot = Slot::new();
}

global! {
    /// Futures that wait for room on a worker. Unlike a blocked thread, they cannot look by the
    /// clock.
    static WATCHERS: WaitList = WaitList::new();
}

const FREE: u64 = 0;
/// In use, but from and to no pool.
const VOID: u64 = IS_USED;
const IS_USED: u64 = 1 << 63;
const IS_BREAKABLE: u64 = 1 << 62;
/// Two pools whose numbers agree in these bits count as one, which can only cost back-pressure.
const ID_BITS: u32 = 31;
const ID_MASK: u64 = (1 << ID_BITS) - 1;

struct Slot {
    /// `| used | breakable | from: 31 | to: 31 |`
    edge: AtomicU64,
    next: OnceBox<Slot>,
}

impl Slot {
    fn new() -> Self {
        Self { edge: AtomicU64::new(FREE), next: OnceBox::new() }
    }
}

fn all_edges() -> impl Iterator<Item = u64> {
    let slots = successors(Some::<&Slot>(&EDGES), |slot| slot.next.get());
    slots.map(|slot| slot.edge.load(Relaxed)).filter(|&edge| edge != FREE)
}

fn from(edge: u64) -> u64 {
    edge >> ID_BITS & ID_MASK
}

fn to(edge: u64) -> u64 {
    edge & ID_MASK
}

/// A cycle that an edge is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cycle {
    /// Whether the cycle comes back to our pool by a wait for room, which could give way instead.
    pub(crate) has_breakable_predecessor: bool,
}

/// Says that a worker of one pool waits for another pool, until this is dropped.
pub(crate) struct WaitEdge {
    slot: &'static Slot,
    edge: u64,
}

impl WaitEdge {
    /// The edge `is_breakable` if the worker waits for room, and so could overcommit instead. Ends
    /// with a `SeqCst` fence.
    pub(crate) fn add(from: PoolId, to: PoolId, is_breakable: bool) -> Self {
        let ends = (from.number() & ID_MASK) << ID_BITS | to.number() & ID_MASK;
        let edge = IS_USED | if is_breakable { IS_BREAKABLE } else { 0 } | ends;
        let mut slot: &'static Slot = &EDGES;
        while slot.edge.fetch_update(Relaxed, Relaxed, |old| (old == FREE).then_some(edge)).is_err()
        {
            slot = slot.next.get_or_init(Slot::new);
        }
        // Pairs with the same fence of every other worker that adds an edge.
        fence_after_rmw();
        Self { slot, edge }
    }

    pub(crate) fn is_like(&self, pool: PoolId, is_breakable: bool) -> bool {
        to(self.edge) == pool.number() & ID_MASK && (self.edge & IS_BREAKABLE != 0) == is_breakable
    }

    /// Whether the awaited pool waits for ours in turn, directly or through others.
    pub(crate) fn cycle(&self) -> Option<Cycle> {
        // A path back to our pool ends there, so it needs none of the edges that start there.
        let edges = Vec::from_iter(all_edges().filter(|&edge| from(edge) != from(self.edge)));
        let reached = reachable(&edges, to(self.edge));
        let leads_back =
            |&&edge: &&u64| to(edge) == from(self.edge) && reached.contains(&from(edge));
        let flags = edges.iter().filter(leads_back).copied().reduce(|one, other| one | other)?;
        Some(Cycle { has_breakable_predecessor: flags & IS_BREAKABLE != 0 })
    }

    /// Resolves once `must_give_way`, and asks that again whenever a join has closed any cycle.
    pub(crate) async fn watch_cycles(must_give_way: impl Fn() -> bool) {
        WATCHERS.until(must_give_way).await;
    }

    /// For a worker that has closed a cycle, and cannot give way itself. This calls wakers.
    pub(crate) fn wake_cycle_watchers() {
        WATCHERS.wake_all();
    }

    /// Takes the edge out of the graph, although its holder has not dropped it.
    pub(crate) fn void(&self) {
        self.slot.edge.swap(VOID, Relaxed);
    }
}

/// The pools that `edges` lead to from `start`, and that one.
fn reachable(edges: &[u64], start: u64) -> Vec<u64> {
    let (mut reached, mut visited) = (vec![start], 0);
    while let Some(&pool) = reached.get(visited) {
        for &edge in edges {
            if from(edge) == pool && !reached.contains(&to(edge)) {
                reached.push(to(edge));
            }
        }
        visited += 1;
    }
    reached
}

impl Drop for WaitEdge {
    fn drop(&mut self) {
        self.slot.edge.swap(FREE, Relaxed);
        if self.edge & IS_BREAKABLE != 0 {
            // Pairs with the fence of a future that goes to watch for cycles.
            fence_after_rmw();
            // A future may have left it to this edge to give way. If a join from the same pool
            // keeps the cycle closed, that future must now give way itself.
            let is_own_join = |edge| edge & IS_BREAKABLE == 0 && from(edge) == from(self.edge);
            if WATCHERS.has_sleepers() && all_edges().any(is_own_join) {
                Self::wake_cycle_watchers();
            }
        }
    }
}
