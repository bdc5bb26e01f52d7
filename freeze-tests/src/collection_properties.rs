//! Random operations on the timer heap and on the window of `Completions`, against ordered maps.

#![allow(clippy::duplicate_mod, reason = "both modules are private to their layers")]

#[path = "../../src/schedule/heap.rs"]
mod heap;
#[path = "../../src/bulk/window.rs"]
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::wait::Moment;

#[test]
fn the_heap_behaves_like_an_ordered_set() {
    for seed in 0..100 {
        let (mut random, start) = (fastrand::Rng::with_seed(seed), Moment::now());
        let (mut heap, mut model, mut tickets) = (heap::Heap::new(), BTreeSet::new(), Vec::new());
        for id in 0..3000 {
            let due = start.plus(Duration::from_nanos(random.u64(..100)));
            match random.u32(..1000) {
                0 => {
                    let later = model.split_off(&(due, 0));
                    assert!(heap.extract(|at, _| at >= due).into_iter().eq(later), "seed {seed}");
                }
                1..200 => assert_eq!(heap.pop(), model.pop_first(), "seed {seed}"),
                // Most tickets are stale, and their slots have new tenants.
                200..500 if !tickets.is_empty() => {
                    let (ticket, entry) = tickets[random.usize(..tickets.len())];
                    assert_eq!(heap.remove(ticket), model.take(&entry), "seed {seed}");
                }
                _ => {
                    tickets.push((heap.insert(due, (due, id)), (due, id)));
                    model.insert((due, id));
                }
            }
            assert_eq!(heap.first_due(), model.first().map(|&(due, _)| due), "seed {seed}");
        }
    }
}

#[test]
fn the_window_behaves_like_a_map() {
    for seed in 0..100 {
        let (mut random, mut window, mut model) =
            (fastrand::Rng::with_seed(seed), window::Window::new(), BTreeMap::new());
        for value in 0..3000 {
            let next = window.next_number();
            if random.u8(..4) == 0 {
                window.push(value);
                model.insert(next, value);
            } else {
                // Mostly recent ones, which leaves stragglers behind.
                let reach = if random.u8(..10) == 0 { next } else { next.min(8) };
                let number = next - random.usize(..=reach);
                assert_eq!(
                    window.remove_if(number, |_| true),
                    model.remove(&number),
                    "seed {seed}"
                );
            }
            assert!(
                window.len() == model.len() && window.values().eq(model.values()),
                "seed {seed}"
            );
        }
    }
}
