//! Random operations on the rings, compared with a sequential model. Positions wrap round after the
//! second push, so every run covers that.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::mpsc;

use super::dual_ring::DualRing;
use super::ring::{NoTask, Ring};
use crate::task::{Location, Offer, RawTask};

struct ModelEntry {
    id: u32,
    location: Location,
    is_tombstone: bool,
}

#[test]
fn the_ring_behaves_like_a_deque() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (ring, mut model) = (Ring::with_room_for(0), VecDeque::<ModelEntry>::new());
        let (ran, runs) = mpsc::channel();
        let id_of = |mut task: RawTask| {
            task.run();
            runs.try_recv().unwrap()
        };
        let (mut closed, mut push_percent) = (false, 50);
        for id in 0..10_000 {
            if id % 1000 == 0 {
                push_percent = random.u32(20..90);
            }
            match random.u32(0..100) {
                dice if dice < push_percent => {
                    let ran = ran.clone();
                    let mut offer = Offer::new(RawTask::new(move || ran.send(id).unwrap()));
                    assert_eq!(ring.push(&mut offer, 0), !closed, "seed {seed}");
                    model.extend(offer.location.map(|location| ModelEntry {
                        id,
                        location,
                        is_tombstone: false,
                    }));
                }
                90..95 if !model.is_empty() => {
                    let near_head = random.usize(..model.len().min(8));
                    model[near_head].is_tombstone = true;
                    ring.mark_tombstone(model[near_head].location);
                }
                95..99 => {
                    let is_tombstone = model.front().is_some_and(|entry| entry.is_tombstone);
                    let expected = is_tombstone.then(|| model.pop_front().unwrap().id);
                    assert_eq!(ring.pop_tombstone().map(id_of), expected, "seed {seed}");
                }
                99 if id > 9000 => {
                    ring.close();
                    closed = true;
                }
                _ => {
                    let end = if closed { NoTask::Closed } else { NoTask::Empty };
                    let expected = model.pop_front().map(|entry| entry.id).ok_or(end);
                    assert!(
                        ring.look().is_ok() || ring.look().err() == expected.err(),
                        "seed {seed}"
                    );
                    assert_eq!(
                        ring.pop().map(|popped| id_of(popped.into_task())),
                        expected,
                        "seed {seed}"
                    );
                }
            }
        }
        drop((ring, ran));
        assert_eq!(
            runs.try_recv(),
            Err(mpsc::TryRecvError::Disconnected),
            "seed {seed}: a task leaked"
        );
    }
}

#[test]
fn the_dual_ring_keeps_one_order_however_pushes_are_split_between_its_rings() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (queue, (ran, runs)) = (DualRing::with_room_for(4, seed % 2 == 0), mpsc::channel());
        let (mut pushed, mut popped, mut single_producer_pushes, mut head_hint) = (0, 0, 0, None);
        let (mut push_percent, mut shared_percent) = (0, 0);
        for step in 0..20_000 {
            if step % 500 == 0 {
                (push_percent, shared_percent) = (random.u32(20..70), random.u32(0..20));
            }
            if random.u32(0..100) < push_percent {
                let (ran, id) = (ran.clone(), pushed);
                let task = RawTask::new(move || ran.send(id).unwrap());
                // SAFETY: there is one thread, and it never closes the queue.
                let reserve = || unsafe { queue.reserve_slot(0) };
                match (random.u32(0..100) >= shared_percent).then(reserve) {
                    Some(Some(slot)) => {
                        (_, single_producer_pushes) = (slot.fill(task), single_producer_pushes + 1)
                    }
                    _ => assert!(queue.push(&mut Offer::new(task), 0)),
                }
                pushed += 1;
            } else {
                let short_cut = head_hint.as_mut().and_then(|head_hint| queue.pop_at(head_hint));
                let next = short_cut.or_else(|| queue.pop(&mut head_hint).ok());
                let id =
                    next.map(|next| _ = next.into_task().run()).map(|()| runs.try_recv().unwrap());
                assert_eq!(id, (popped < pushed).then_some(popped), "seed {seed}");
                popped += u32::from(id.is_some());
            }
        }
        assert!(single_producer_pushes > 100 && single_producer_pushes < pushed, "seed {seed}");
    }
}
