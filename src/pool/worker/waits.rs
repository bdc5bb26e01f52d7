//! What one worker keeps for the waits of its tasks: its stand-ins, and its edges in the wait
//! graph.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::{Arc, Weak};

use super::stand_in::StandIn;
use crate::pool::worker_set::{PoolId, WaitEdge};

#[derive(Default)]
pub(super) struct Waits {
    /// Whether there is anything for `end_task` to do.
    has_waited: Cell<bool>,
    /// The second is a spare, for while the first is in a task whose wait was given up. There are
    /// no more, since each lets one more task run beyond the pool's max.
    for_requests: [OnceCell<Arc<StandIn>>; 2],
    /// A deep join has a stand-in of its own, since the others may be busy for any length of time.
    for_joins: OnceCell<Arc<StandIn>>,
    /// All waits of one kind for one other pool share an edge.
    edges: RefCell<Vec<Weak<WaitEdge>>>,
}

impl Waits {
    /// Also returns whether it is the spare.
    pub(super) fn stand_in_for_requests(&self) -> (Arc<StandIn>, bool) {
        self.has_waited.set(true);
        let is_spare = self.for_requests[0].get().is_some_and(|first| first.is_in_abandoned_task());
        (self.for_requests[usize::from(is_spare)].get_or_init(StandIn::new).clone(), is_spare)
    }

    pub(super) fn stand_in_for_joins(&self) -> &Arc<StandIn> {
        self.for_joins.get_or_init(StandIn::new)
    }

    /// Records a wait for another pool. Also returns whether the edge is new.
    pub(super) fn edge(
        &self,
        from: PoolId,
        to: PoolId,
        is_breakable: bool,
    ) -> (Arc<WaitEdge>, bool) {
        self.has_waited.set(true);
        let mut edges = self.edges.borrow_mut();
        edges.retain(|edge| edge.strong_count() > 0);
        if let Some(edge) =
            edges.iter().filter_map(Weak::upgrade).find(|edge| edge.is_like(to, is_breakable))
        {
            return (edge, false);
        }
        let edge = Arc::new(WaitEdge::add(from, to, is_breakable));
        edges.push(Arc::downgrade(&edge));
        (edge, true)
    }

    #[inline(always)]
    pub(super) fn has_waited(&self) -> bool {
        self.has_waited.get()
    }

    /// Voids the waits of a task that has ended, whose handles may live on, and waits for any task
    /// that a stand-in is still running. It first calls `unblocked` for each that had open
    /// requests.
    pub(super) fn end_task(&self, unblocked: impl Fn()) {
        self.has_waited.set(false);
        self.edges.take().iter().filter_map(Weak::upgrade).for_each(|edge| edge.void());
        let stand_ins = || self.for_requests.iter().filter_map(OnceCell::get);
        stand_ins().filter(|stand_in| stand_in.end_round()).for_each(|_| unblocked());
        stand_ins().for_each(|stand_in| stand_in.wait_until_served());
    }

    /// For a worker that exits, after its last `end_task`.
    pub(super) fn dismiss_stand_ins(&self) {
        let all = self.for_requests.iter().chain([&self.for_joins]);
        all.filter_map(OnceCell::get).for_each(|stand_in| stand_in.dismiss());
    }
}
