//! Random operations on the rings, against a `VecDeque`. Positions wrap round after the second
//! push.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::mpsc;

use crate::queue::dual_ring::DualRing;
use crate::queue::ring::{NoTask, Ring};
use crate::task::{Location, Offer, RawTask};

struct Entry {
    id: u32,
    location: Location,
    dead: bool,
}

#[test]
fn the_ring_behaves_like_a_deque() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (ring, mut model) = (Ring::with_room_for(0), VecDeque::<Entry>::new());
        let (ran, runs) = mpsc::channel();
        let id_of = |mut task: RawTask| {
            task.run();
            runs.try_recv().unwrap()
        };
        let (mut closed, mut push_share) = (false, 50);
        for id in 0..10_000 {
            if id % 1000 == 0 {
                push_share = random.u32(20..90);
            }
            match random.u32(0..100) {
                dice if dice < push_share => {
                    let ran = ran.clone();
                    let mut offer = Offer::new(RawTask::new(move || ran.send(id).unwrap()));
                    assert_eq!(ring.push(&mut offer, 0), !closed, "seed {seed}");
                    model.extend(offer.location.map(|location| Entry {
                        id,
                        location,
                        dead: false,
                    }));
                }
                90..95 if !model.is_empty() => {
                    let near_head = random.usize(..model.len().min(8));
                    model[near_head].dead = true;
                    ring.mark_tombstone(model[near_head].location);
                }
                95..99 => {
                    let dead = model.front().is_some_and(|entry| entry.dead);
                    let expected = dead.then(|| model.pop_front().unwrap().id);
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
fn two_tracks_keep_one_order_however_pushes_are_shared_between_them() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (tracks, (ran, runs)) = (DualRing::with_room_for(4, seed % 2 == 0), mpsc::channel());
        let (mut pushed, mut popped, mut by_express, mut bookmark) = (0, 0, 0, None);
        let (mut push_share, mut common_share) = (0, 0);
        for step in 0..20_000 {
            if step % 500 == 0 {
                (push_share, common_share) = (random.u32(20..70), random.u32(0..20));
            }
            if random.u32(0..100) < push_share {
                let (ran, id) = (ran.clone(), pushed);
                let task = RawTask::new(move || ran.send(id).unwrap());
                // SAFETY: there is one thread.
                match (random.u32(0..100) >= common_share)
                    .then(|| unsafe { tracks.reserve_slot(0) })
                {
                    Some(Some(vacancy)) => (_, by_express) = (vacancy.fill(task), by_express + 1),
                    _ => assert!(tracks.push(&mut Offer::new(task), 0)),
                }
                pushed += 1;
            } else {
                let short_cut = bookmark.as_mut().and_then(|bookmark| tracks.pop_at(bookmark));
                let next = short_cut.or_else(|| tracks.pop(&mut bookmark).ok());
                let id =
                    next.map(|next| _ = next.into_task().run()).map(|()| runs.try_recv().unwrap());
                assert_eq!(id, (popped < pushed).then_some(popped), "seed {seed}");
                popped += u32::from(id.is_some());
            }
        }
        assert!(by_express > 100 && by_express < pushed, "seed {seed}");
    }
}
