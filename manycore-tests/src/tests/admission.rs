//! A pool takes exactly `max + capacity` unfinished tasks, however many threads offer them.

use std::collections::VecDeque;

use super::crowd::{Gate, occupy, together};
use super::ledger::Ledger;
use super::seeds::{for_each_seed, pick};
use crate::machine::{NS, work};
use crate::pool::{Builder, Queue, RejectReason};
use crate::task::TaskHandle;

const THREADS: usize = 32;

#[test]
fn the_first_refusal_comes_only_when_the_pool_is_full() {
    for_each_seed(|(_, queue), random| {
        let capacity = pick(random, &[1, 7, 100, 3000]);
        let core = pick(random, &[4, THREADS]);
        let builder = Builder::fixed(THREADS).core_threads(core).prestart(random.bool());
        let pool = builder.queue(queue(capacity)).build().unwrap();
        for _ in 0..3 {
            let gate = Gate::default();
            let (handle, tasks_gate) = (pool.handle(), gate.clone());
            let accepted = together(THREADS, move |_| {
                let offers = std::iter::repeat(tasks_gate.clone());
                offers.map_while(|gate| handle.try_execute(move || gate.wait()).ok()).count()
            });
            gate.open();
            assert_eq!(accepted.iter().sum::<usize>(), THREADS + capacity);
            pool.wait_idle();
        }
    });
}

#[test]
fn threads_that_share_out_the_room_are_never_refused() {
    for_each_seed(|(_, queue), random| {
        let share = pick(random, &[2, 3, 20]);
        let builder = Builder::fixed(THREADS).queue(queue(THREADS * (share - 1)));
        let pool = builder.prestart(true).build().unwrap();
        let handle = pool.handle();
        together(THREADS, move |_| {
            let mut unjoined = VecDeque::<TaskHandle<()>>::new();
            for _ in 0..200 {
                if unjoined.len() == share {
                    unjoined.pop_front().unwrap().join().unwrap();
                }
                unjoined.push_back(handle.try_submit(|| work(300 * NS)).unwrap());
            }
        });
        pool.wait_idle();
        assert_eq!(pool.stats().completed, 200 * THREADS as u64);
    });
}

#[test]
fn a_backlog_of_48_000_tasks_is_exact_and_keeps_its_order() {
    const EACH: usize = 1000;
    const SUBMITTERS: usize = 48;
    for_each_seed(|(_, queue), random| {
        let (workers, is_bounded) = (pick(random, &[1, 16]), random.bool());
        let queue = if is_bounded { queue(SUBMITTERS * EACH) } else { Queue::unbounded() };
        let pool = Builder::fixed(workers).queue(queue).build().unwrap();
        let (gate, ledger) = (occupy(&pool, workers), Ledger::new(SUBMITTERS));
        let (handle, tasks) = (pool.handle(), ledger.clone());
        together(SUBMITTERS, move |submitter| {
            (0..EACH).for_each(|_| handle.try_execute(tasks.task(submitter, 0)).unwrap());
        });
        let refusal = pool.try_execute(|| ()).err().map(|refused| refused.reason());
        gate.open();
        assert_eq!(refusal, is_bounded.then_some(RejectReason::Full));
        pool.wait_idle();
        assert_eq!(ledger.count(|task| task.start.is_some()), (SUBMITTERS * EACH) as u64);
        ledger.check_each_ended_once();
        ledger.check_order(workers);
    });
}
