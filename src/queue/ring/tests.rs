//! Random operations on the rings, compared with a sequential model.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::Duration;

use super::{DualRing, ElasticRing, NoTask, Popped, RingSizes};
use crate::task::{Offer, RawTask, RingId, RingPosition};
use crate::wait::Moment;

/// Makes tasks that say their number when they run.
struct Numbers(mpsc::Sender<u32>, mpsc::Receiver<u32>);

impl Numbers {
    fn new() -> Self {
        let (ran, runs) = mpsc::channel();
        Self(ran, runs)
    }

    fn task(&self, number: u32) -> RawTask {
        let ran = self.0.clone();
        RawTask::new(move || ran.send(number).unwrap())
    }

    fn of(&self, popped: Popped<'_>) -> u32 {
        popped.into_task().run();
        self.1.try_recv().unwrap()
    }

    fn are_all_dropped(self) -> bool {
        drop(self.0);
        self.1.try_recv() == Err(mpsc::TryRecvError::Disconnected)
    }
}

#[test]
fn the_elastic_ring_behaves_like_a_deque_while_it_spills_and_is_trimmed() {
    let mut trims = 0;
    for seed in 0..200 {
        let (mut random, numbers) = (fastrand::Rng::with_seed(seed), Numbers::new());
        let (ring, mut model) = (ElasticRing::new(2, 16), VecDeque::<(u32, RingPosition)>::new());
        let (mut closed, mut push_percent, mut gone) = (false, 50, None);
        for number in 0..5_000 {
            if number % 200 == 0 {
                push_percent = random.u32(5..70);
            }
            match random.u32(0..100) {
                dice if dice < push_percent => {
                    let at = ring.push(&mut Offer::new(numbers.task(number)));
                    assert_eq!(at.is_none(), closed, "seed {seed}");
                    model.extend(at.map(|at| (number, at)));
                }
                80..85 if !model.is_empty() => {
                    let (expected, at) = model.remove(random.usize(..model.len())).unwrap();
                    assert_eq!(ring.take_at(at).map(|it| numbers.of(it)), Some(expected));
                    gone = gone.filter(|_| random.u8(..) > 8).or(Some(at));
                }
                85..90 => assert!(gone.and_then(|at| ring.take_at(at)).is_none(), "seed {seed}"),
                90..95 if ring.has_spill() => {
                    let is_freed = ring.trim(Duration::ZERO) == Moment::NEVER;
                    assert!(is_freed || !model.is_empty(), "seed {seed}");
                    trims += u32::from(is_freed);
                }
                99 if number > 4500 => {
                    ring.close();
                    closed = true;
                }
                _ => {
                    let end = if closed { NoTask::Closed } else { NoTask::Empty };
                    let expected = model.pop_front().map(|entry| entry.0).ok_or(end);
                    let drawn = random.bool().then(|| ring.draw_and_take(|| true, |_| false));
                    let at_head = || ring.first().map(|first| first.take().unwrap());
                    let popped = drawn.flatten().map_or_else(at_head, Ok);
                    assert_eq!(popped.map(|it| numbers.of(it)), expected, "seed {seed}");
                }
            }
        }
        drop(ring);
        assert!(numbers.are_all_dropped(), "seed {seed}: a task leaked");
    }
    assert!(trims > 200, "only {trims} spills were freed");
}

#[test]
fn a_spill_stays_until_it_has_been_shallow_for_the_whole_time() {
    let (ring, numbers) = (ElasticRing::new(2, 2), Numbers::new());
    (0..9).for_each(|number| _ = ring.push(&mut Offer::new(numbers.task(number))));
    while let Ok(first) = ring.first() {
        numbers.of(first.take().unwrap());
    }
    assert!(ring.trim(Duration::from_secs(3600)) > Moment::after(Duration::from_secs(3000)));
    assert!(ring.has_spill());
    assert_eq!(ring.trim(Duration::ZERO), Moment::NEVER);
    assert!(!ring.has_spill());
}

#[test]
fn the_dual_ring_keeps_one_order_however_pushes_and_pops_are_split() {
    for seed in 0..100 {
        let (mut random, numbers) = (fastrand::Rng::with_seed(seed), Numbers::new());
        let largest = if seed % 2 == 0 { 4 } else { 64 };
        let queue = DualRing::new(RingSizes { first: 4, single_producer: largest, resident: 32 });
        let (mut model, mut tombstones) = (VecDeque::new(), Vec::new());
        let (mut push_percent, mut shared_percent, mut fast_pushes, mut hint) = (0, 0, 0, None);
        for number in 0..20_000 {
            if number % 500 == 0 {
                (push_percent, shared_percent) = (random.u32(20..60), random.u32(0..20));
                queue.shared().trim(Duration::ZERO);
            }
            match random.u32(0..100) {
                dice if dice < push_percent => {
                    // SAFETY: there is one thread, and it never closes the queue.
                    let reserve = || unsafe { queue.reserve_slot() };
                    let task = numbers.task(number);
                    let at = match (random.u32(0..100) >= shared_percent).then(reserve).flatten() {
                        Some(slot) => RingPosition::new(RingId::SINGLE_PRODUCER, slot.fill(task)),
                        None => queue.push(&mut Offer::new(task)).unwrap(),
                    };
                    fast_pushes += u32::from(at.ring == RingId::SINGLE_PRODUCER);
                    model.push_back((number, at));
                }
                95.. if !model.is_empty() => {
                    let (marked, at) = model[random.usize(..model.len().min(4))];
                    queue.mark_tombstone(at);
                    tombstones.push(marked);
                    while let Some(popped) = queue.pop_tombstone().map(|it| numbers.of(it)) {
                        assert!(tombstones.contains(&popped), "seed {seed}");
                        model.retain(|entry| entry.0 != popped);
                    }
                    let first = model.front().map(|entry| entry.0);
                    assert!(first.is_none_or(|first| !tombstones.contains(&first)), "seed {seed}");
                }
                _ => {
                    let short_cut = match random.u32(0..10) {
                        0 => queue.draw_and_pop(),
                        _ => hint.as_mut().and_then(|hint| queue.pop_at(hint, || true)),
                    };
                    let popped =
                        short_cut.or_else(|| queue.try_pop(&mut hint, || true, || false).ok()?);
                    let expected = model.pop_front().map(|entry| entry.0);
                    assert_eq!(popped.map(|it| numbers.of(it)), expected, "seed {seed}");
                }
            }
        }
        assert!(fast_pushes > 100, "seed {seed}");
        drop(queue);
        assert!(numbers.are_all_dropped(), "seed {seed}: a task leaked");
    }
}
