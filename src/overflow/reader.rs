//! The thread that brings stored jobs back as room appears, and tells the store what became of
//! them.
//!
//! A job gets its place before it leaves this thread, so it can never overflow a second time.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::codec::Storable;
use super::layer::{Clerk, Layer, Settlements};
use super::outbox::Stage;
use super::pause::Pause;
use super::store::{Delivery, StoreError};
use super::turn::{Lease, Turn};
use crate::pool::{PoolHandle, RejectReason, Reservation, RunState};
use crate::sync::lock;
use crate::unwind::swallow;
use crate::wait::Deadline;

/// How long settlements may collect while there are jobs to admit, since each call costs a sync.
const SETTLE_EVERY: Duration = Duration::from_millis(20);

type WaitForRoom<'pool> =
    Pin<Box<dyn Future<Output = Result<Reservation<'pool>, RejectReason>> + 'pool>>;

pub(super) struct Reader<'a, J> {
    layer: &'a Layer<J>,
    lease: Lease<J>,
    pool: &'a PoolHandle,
    waker: Waker,
    /// Deliveries that have no place yet.
    waiting: VecDeque<Delivery>,
    room: Option<WaitForRoom<'a>>,
    unsettled: Settlements,
    settle_by: Deadline,
    is_taking: bool,
    pause: Pause,
}

impl<'a, J: Storable> Reader<'a, J> {
    pub(super) fn run(layer: &'a Arc<Layer<J>>, pool: &'a PoolHandle) {
        let mut reader = Self {
            layer,
            lease: Arc::new(layer.clone().into()),
            pool,
            waker: layer.reader_bell.clone().into(),
            waiting: VecDeque::new(),
            room: None,
            unsettled: Settlements::default(),
            settle_by: Deadline::after(SETTLE_EVERY),
            is_taking: true,
            pause: Pause::default(),
        };
        loop {
            let stage = layer.outbox.stage();
            if stage > Stage::Open || pool.state() != RunState::Running {
                reader.stop_taking();
            }
            if stage == Stage::Closed {
                break;
            }
            let next_step = reader.pause.end().unwrap_or_else(|| reader.step());
            layer.reader_bell.wait(next_step);
        }
        let settled = reader.settle();
        layer.note_error(Clerk::Reader, settled.err());
    }

    /// Returns when to take the next step, if the bell has not rung by then.
    fn step(&mut self) -> Deadline {
        let exchanged = self.exchange();
        self.layer.note_error(Clerk::Reader, exchanged.as_ref().err().cloned());
        match exchanged {
            Ok(next_exchange) if self.admit() => {
                self.pause = Pause::default();
                next_exchange
            }
            _ => {
                self.give_back(|_| true);
                self.pause.lengthen();
                Deadline::after(Duration::ZERO)
            }
        }
    }

    /// Settles and takes. Returns when there will be more of either to do.
    fn exchange(&mut self) -> Result<Deadline, StoreError> {
        let now = Instant::now();
        self.give_back(|delivery| delivery.start_by.is_some_and(|limit| limit <= now));
        if self.waiting.is_empty() || self.settle_by.has_passed() {
            self.settle()?;
        } else if self.collect_settlements() {
            // Back soon, or as soon as the last of the waiting jobs has its place.
            return Ok(self.settle_by);
        }
        if !self.is_taking {
            return Ok(Deadline::Never);
        }
        let workers = self.pool.config().max_threads;
        let taken = self.layer.ask(|store| store.take(workers, &self.waker))?;
        self.layer.tallies.delivered.add(taken.deliveries.len());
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

    /// Returns whether there is anything to settle.
    fn collect_settlements(&mut self) -> bool {
        let Settlements { done, unstarted } = &mut self.unsettled;
        done.append(&mut self.layer.outbox.take_replaced());
        let mut noted = lock(&self.layer.settlements);
        done.append(&mut noted.done);
        unstarted.append(&mut noted.unstarted);
        !done.is_empty() || !unstarted.is_empty()
    }

    fn settle(&mut self) -> Result<(), StoreError> {
        if self.collect_settlements() {
            let Settlements { done, unstarted } = &self.unsettled;
            self.layer.ask(|store| store.settle(done, unstarted))?;
            self.unsettled = Settlements::default();
            self.settle_by = Deadline::after(SETTLE_EVERY);
        }
        Ok(())
    }

    /// Moves deliveries into the pool while it has room. Returns false if it cannot run them.
    fn admit(&mut self) -> bool {
        let had_waiting = !self.waiting.is_empty();
        while !self.waiting.is_empty() {
            let room = self.room.get_or_insert_with(|| Box::pin(self.pool.reserve_async()));
            let Poll::Ready(place) = room.as_mut().poll(&mut Context::from_waker(&self.waker))
            else {
                self.claim_room(true);
                return true;
            };
            self.room = None;
            let Ok(place) = place else { return false };
            self.layer.backlog.add_stored(self.waiting.pop_front().expect("the loop saw one"));
            if !Turn::issue(&self.lease, place) {
                self.layer.evict(None);
                return false;
            }
        }
        self.claim_room(false);
        if had_waiting {
            // The next step may have settlements that were put off.
            self.layer.reader_bell.ring();
        }
        true
    }

    fn claim_room(&self, is_claimed: bool) {
        // Every send reads this line, so it is written only when it changes.
        if self.layer.room_is_claimed.load(Relaxed) != u64::from(is_claimed) {
            self.layer.room_is_claimed.store(is_claimed.into(), Relaxed);
        }
    }

    /// Gives back deliveries that have not started, from the oldest on, while they are `unwanted`.
    fn give_back(&mut self, unwanted: impl Fn(&Delivery) -> bool) {
        let unstarted = &mut self.unsettled.unstarted;
        unstarted.extend(self.layer.backlog.withdraw_stored(&unwanted));
        let count = self.waiting.iter().take_while(|&delivery| unwanted(delivery)).count();
        unstarted.extend(self.waiting.drain(..count).map(|delivery| delivery.tag));
        if self.waiting.is_empty() {
            // A wait that is kept but not polled would hold up the pool's async submitters.
            self.room = None;
            self.claim_room(false);
        }
    }

    fn stop_taking(&mut self) {
        if std::mem::take(&mut self.is_taking) {
            swallow(|| self.layer.store.stop_deliveries());
            self.give_back(|_| true);
            self.pause = Pause::default();
        }
    }
}
