//! Random operations on the ring, against a `VecDeque`. Positions wrap round after the second push.

use std::collections::VecDeque;
use std::sync::mpsc;

use crate::queue::ring::{NoTask, Ring};
use crate::task::{Offer, RawTask, Spot};

struct Entry {
    id: u32,
    spot: Spot,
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
                    model.extend(offer.spot.map(|spot| Entry { id, spot, dead: false }));
                }
                90..95 if !model.is_empty() => {
                    let near_head = random.usize(..model.len().min(8));
                    model[near_head].dead = true;
                    ring.mark_dead(model[near_head].spot);
                }
                95..99 => {
                    let dead = model.front().is_some_and(|entry| entry.dead);
                    let expected = dead.then(|| model.pop_front().unwrap().id);
                    assert_eq!(ring.pop_dead().map(id_of), expected, "seed {seed}");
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
