//! The reader thread, which moves stored jobs into the pool as room appears, and tells the store
//! what became of them.
//!
//! A job gets its permit before it leaves this thread, so it can never overflow a second time.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::runner::{JobRunner, LayerRef};
use crate::overflow::backoff::StoreBackoff;
use crate::overflow::codec::Storable;
use crate::overflow::state::{BackgroundThread, Layer, OutboxStage, Settlements};
use crate::overflow::store::{Delivery, StoreError};
use crate::pool::{PoolHandle, RejectReason, Reservation, RunState};
use crate::unwind::swallow;
use crate::wait::Deadline;

/// How long settlements may be put off while deliveries wait for room. They are batched because
/// each call to `Store::settle` costs a sync to disk.
const SETTLE_EVERY: Duration = Duration::from_millis(20);

type WaitForRoom<'pool> =
    Pin<Box<dyn Future<Output = Result<Reservation<'pool>, RejectReason>> + 'pool>>;

pub(crate) struct StoreReader<'a, J> {
    layer: &'a Layer<J>,
    layer_ref: LayerRef<J>,
    pool: &'a PoolHandle,
    /// Wakes this thread. Both the store and the wait for room use it.
    waker: Waker,
    /// Deliveries that have no permit yet, oldest first.
    waiting: VecDeque<Delivery>,
    /// The pending wait for a permit, on behalf of the first of `waiting`.
    room: Option<WaitForRoom<'a>>,
    unsettled: Settlements,
    settle_by: Deadline,
    /// False once the layer or the pool has begun to shut down.
    is_taking: bool,
    backoff: StoreBackoff,
}

impl<'a, J: Storable> StoreReader<'a, J> {
    /// The thread's main loop. It returns when the outbox is closed.
    pub(crate) fn run(layer: &'a Arc<Layer<J>>, pool: &'a PoolHandle) {
        let mut reader = Self {
            layer,
            layer_ref: Arc::new(layer.clone().into()),
            pool,
            waker: layer.reader_wakeup.clone().into(),
            waiting: VecDeque::new(),
            room: None,
            unsettled: Settlements::default(),
            settle_by: Deadline::after(SETTLE_EVERY),
            is_taking: true,
            backoff: StoreBackoff::default(),
        };
        loop {
            let stage = layer.outbox.stage();
            if stage > OutboxStage::Open || pool.state() != RunState::Running {
                reader.stop_taking();
            }
            if stage == OutboxStage::Closed {
                break;
            }
            let next_step = reader.backoff.end().unwrap_or_else(|| reader.step());
            layer.reader_wakeup.wait(next_step);
        }
        let settled = reader.settle();
        layer.set_store_error(BackgroundThread::Reader, settled.err());
    }

    /// Does one round of work. Returns when to do the next, unless the thread is notified earlier.
    fn step(&mut self) -> Deadline {
        let result = self.settle_and_take();
        self.layer.set_store_error(BackgroundThread::Reader, result.as_ref().err().cloned());
        match result {
            Ok(next_step) if self.admit() => {
                self.backoff = StoreBackoff::default();
                next_step
            }
            _ => {
                self.give_back(|_| true);
                self.backoff.record_failure();
                Deadline::after(Duration::ZERO)
            }
        }
    }

    /// Settles deliveries with the store, and takes new ones. Returns when there will be more of
    /// either to do.
    fn settle_and_take(&mut self) -> Result<Deadline, StoreError> {
        let now = Instant::now();
        self.give_back(|delivery| delivery.start_by.is_some_and(|limit| limit <= now));
        if self.waiting.is_empty() || self.settle_by.has_passed() {
            self.settle()?;
        } else if self.collect_settlements() {
            // Put off the settlements until `settle_by`, or until the last waiting delivery has its
            // permit.
            return Ok(self.settle_by);
        }
        if !self.is_taking {
            return Ok(Deadline::Never);
        }
        let workers = self.pool.config().max_threads;
        let taken = self.layer.call_store(|store| store.take(workers, &self.waker))?;
        self.layer.counters.delivered.add(taken.deliveries.len());
        self.waiting.extend(taken.deliveries);

        let oldest = self
            .layer
            .backlog
            .first_start_by()
            .or(self.waiting.front().and_then(|first| first.start_by));
        let oldest = oldest.map(|start_by| start_by.saturating_duration_since(now));
        Ok(taken
            .next_due_in
            .into_iter()
            .chain(oldest)
            .min()
            .map_or(Deadline::Never, Deadline::after))
    }

    /// Gathers tags into `unsettled`. Returns whether there is anything to settle.
    fn collect_settlements(&mut self) -> bool {
        self.layer.drain_settlements(&mut self.unsettled);
        !self.unsettled.done.is_empty() || !self.unsettled.unstarted.is_empty()
    }

    fn settle(&mut self) -> Result<(), StoreError> {
        if self.collect_settlements() {
            let Settlements { done, unstarted } = &self.unsettled;
            self.layer.call_store(|store| store.settle(done, unstarted))?;
            self.unsettled = Settlements::default();
            self.settle_by = Deadline::after(SETTLE_EVERY);
        }
        Ok(())
    }

    /// Moves deliveries into the pool while it has room. Returns false if the pool refuses one for
    /// any other reason, such as its shutdown.
    fn admit(&mut self) -> bool {
        let had_waiting = !self.waiting.is_empty();
        while !self.waiting.is_empty() {
            let room =
                self.room.get_or_insert_with(|| Box::pin(self.pool.layer_api().reserve_async()));
            let Poll::Ready(reservation) =
                room.as_mut().poll(&mut Context::from_waker(&self.waker))
            else {
                self.layer.set_stored_jobs_need_room(true);
                return true;
            };
            self.room = None;
            let Ok(reservation) = reservation else { return false };
            self.layer.backlog.add_stored(self.waiting.pop_front().expect("the loop saw one"));
            if !JobRunner::submit(&self.layer_ref, reservation) {
                self.layer.evict(None);
                return false;
            }
        }
        self.layer.set_stored_jobs_need_room(false);
        if had_waiting {
            // Run another step at once, for the settlements that may have been put off.
            self.layer.reader_wakeup.notify();
        }
        true
    }

    /// Marks deliveries that have not started to be given back to the store: oldest first, up to
    /// the first that is not `unwanted`. It looks both in the backlog and in `waiting`.
    fn give_back(&mut self, unwanted: impl Fn(&Delivery) -> bool) {
        let unstarted = &mut self.unsettled.unstarted;
        unstarted.extend(self.layer.backlog.withdraw_stored(&unwanted));
        let count = self.waiting.iter().take_while(|&delivery| unwanted(delivery)).count();
        unstarted.extend(self.waiting.drain(..count).map(|delivery| delivery.tag));
        if self.waiting.is_empty() {
            // Drop the wait for a permit. If it were kept but not polled, it would still count as
            // a waiter.
            self.room = None;
            self.layer.set_stored_jobs_need_room(false);
        }
    }

    fn stop_taking(&mut self) {
        if std::mem::take(&mut self.is_taking) {
            swallow(|| self.layer.store.stop_deliveries());
            self.give_back(|_| true);
            self.backoff = StoreBackoff::default();
        }
    }
}
