//! Models of sleeping and waking. A block of a `WaitList` has two waiter slots here, so a third
//! waiter adds a block.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Wake};
use std::time::Duration;

use super::harness::{Log, Plain, block_on, exhaustively, spawn, unexplored, with_preemptions};
use crate::once_box::OnceBox;
use crate::sync::{AtomicU32, fence, thread};
use crate::wait::{Deadline, WaitList, WakerCell};

struct Event {
    happened: AtomicU32,
    list: WaitList,
}

impl Event {
    fn new() -> Arc<Self> {
        Arc::new(Self { happened: AtomicU32::new(0), list: WaitList::new() })
    }

    fn has_happened(&self) -> bool {
        self.happened.load(Relaxed) > 0
    }

    fn happen(&self) {
        self.happened.fetch_add(1, Relaxed);
        fence(SeqCst);
        self.list.wake_all();
    }
}

#[test]
fn a_waker_cell_loses_no_wake() {
    with_preemptions(5, || {
        let shared = Arc::new((WakerCell::new(), AtomicU32::new(0)));
        let waker = shared.clone();
        spawn(move || {
            for step in 1..=2 {
                waker.1.store(step, Relaxed);
                waker.0.wake();
            }
        });
        assert!(shared.0.block_until(Deadline::Never, || shared.1.load(Relaxed) == 2));
    });
}

#[test]
fn a_poll_that_is_ready_leaves_no_waker_behind() {
    struct Unused;
    impl Wake for Unused {
        fn wake(self: Arc<Self>) {}
    }
    exhaustively(|| {
        let (shared, waker) = (Arc::new((WakerCell::new(), AtomicU32::new(0))), Arc::new(Unused));
        let other = shared.clone();
        let other = spawn(move || {
            other.1.store(1, Relaxed);
            other.0.wake();
        });
        let poll = shared.0.poll_until(&Context::from_waker(&waker.clone().into()), || {
            shared.1.load(Relaxed) == 1
        });
        other.join().unwrap();
        assert!(poll.is_pending() || Arc::strong_count(&waker) == 1);
    });
}

#[test]
fn a_future_beside_a_waker_neither_wakes_itself_nor_misses_the_next_wake() {
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    with_preemptions(3, || {
        let shared = Arc::new((WakerCell::new(), AtomicU32::new(0)));
        let (stale, real) = (shared.clone(), shared.clone());
        let stale = spawn(move || stale.0.wake());
        let real = spawn(move || {
            real.1.store(1, Relaxed);
            real.0.wake();
        });
        let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
        let poll = shared.0.poll_until(&Context::from_waker(&wakes.clone().into()), || {
            shared.1.load(Relaxed) == 1
        });
        [stale, real].into_iter().for_each(|waker| waker.join().unwrap());
        assert!(poll.is_ready() || wakes.0.load(Relaxed) == 1);
    });
    exhaustively(|| {
        let (cell, wakes) = (Arc::new(WakerCell::new()), Arc::new(Wakes(AtomicUsize::new(0))));
        let stale = cell.clone();
        let stale = spawn(move || stale.wake());
        let waker = wakes.clone().into();
        for _ in 0..2 {
            assert!(cell.poll_until(&Context::from_waker(&waker), || false).is_pending());
        }
        stale.join().unwrap();
        assert!(wakes.0.load(Relaxed) <= 1, "more wake-ups than calls of `wake`");
    });
}

#[test]
fn a_sleeper_sees_the_event_or_is_woken() {
    exhaustively(|| {
        let event = Event::new();
        let waker = event.clone();
        spawn(move || waker.happen());
        assert!(event.list.block_until(Deadline::Never, || event.has_happened()));
    });
}

#[test]
fn a_future_sees_the_event_or_is_woken() {
    with_preemptions(4, || {
        let event = Event::new();
        let waker = event.clone();
        // The first wake-up is spurious, and may arrive late.
        spawn(move || {
            waker.list.wake_all();
            waker.happen()
        });
        block_on(event.list.until(|| event.has_happened()));
    });
}

#[test]
fn sleepers_in_a_block_that_is_being_added_are_woken() {
    with_preemptions(2, || {
        let event = Event::new();
        let _first_block = [event.list.claim_slot(), event.list.claim_slot()];
        let sleepers = [event.clone(), event.clone()].map(|event| {
            spawn(move || event.list.block_until(Deadline::Never, || event.has_happened()))
        });
        event.happen();
        assert!(sleepers.into_iter().all(|sleeper| sleeper.join().unwrap()));
    });
}

#[test]
fn a_wake_that_races_a_time_out_or_the_final_check_shows_the_wakers_writes() {
    for ready in [false, true] {
        let ever_woken = Log::default();
        let woken = ever_woken.clone();
        exhaustively(move || {
            let (list, reason) = (Arc::new(WaitList::new()), Plain::new());
            let (waker, written) = (list.clone(), reason.clone());
            spawn(move || {
                written.add(1);
                waker.wake_lowest();
            });
            thread::time_out_from_now_on();
            let slot = list.claim_slot();
            if slot.sleep(Deadline::after(Duration::from_secs(1)), || ready) {
                woken.push(reason.get() as u32);
            }
            assert_eq!(list.sleepers(), 0);
        });
        assert_eq!(ever_woken.sorted().first(), Some(&1));
    }
}

#[test]
fn two_wakers_wake_two_sleepers() {
    with_preemptions(2, || {
        let list = Arc::new(WaitList::new());
        let sleepers = [list.clone(), list.clone()]
            .map(|list| spawn(move || list.claim_slot().sleep(Deadline::Never, || false)));
        unexplored(|| {
            while list.sleepers() < 2 {
                thread::yield_now();
            }
        });
        let other = list.clone();
        spawn(move || other.wake_in_turn());
        list.wake_lowest();
        assert!(sleepers.into_iter().all(|sleeper| sleeper.join().unwrap()));
    });
}

#[test]
fn a_holder_whose_rank_is_revoked_does_not_sleep_on() {
    exhaustively(|| {
        let list = Arc::new(WaitList::new());
        let (slot, other) = (list.claim_ranked_slot(7), list.clone());
        spawn(move || other.revoke_rank(7));
        slot.sleep(Deadline::Never, || !slot.has_rank());
        assert!(!list.has_rank(|_| true));
    });
}

#[test]
fn racing_writers_of_a_once_box_agree() {
    exhaustively(|| {
        let link = Arc::new(OnceBox::new());
        let set = |link: &OnceBox<Plain>, value| {
            let make = || {
                let plain = Plain::new();
                plain.add(value);
                plain
            };
            link.get_or_init(make).get()
        };
        let other = link.clone();
        let other = spawn(move || set(&other, 1));
        assert_eq!(set(&link, 2), other.join().unwrap());
    });
}
