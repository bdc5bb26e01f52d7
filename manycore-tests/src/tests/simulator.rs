//! The machine does what the other tests and the scenes rely on.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::crowd::together;
use super::ledger::Ledger;
use super::seeds;
use crate::machine::{self, MS, NS, Settings, Time, US, now, work};
use crate::pool::Builder;
use crate::sync::{AtomicU64, Mutex, RwLock, fence, lock, prefetch_for_write, spin_loop, thread};

const TRANSFER: Time = 100 * NS;

fn on_cores<R: 'static>(cores: usize, main: impl FnOnce() -> R + 'static) -> R {
    let step_limit = 10_000_000;
    machine::run(Settings { cores, transfer: TRANSFER, step_limit, ..Settings::default() }, main)
}

/// How many transfer times `action` takes, on 48 words that another core has just written. They are
/// in no order that the hardware could prefetch.
fn transfers_taken_by(action: fn(&[&AtomicU64])) -> f64 {
    on_cores(2, move || {
        let write = || Vec::from_iter((0..48).map(|_| Box::new(AtomicU64::new(0))));
        let boxes = thread::spawn(write).join().unwrap();
        let (words, start) = (Vec::from_iter(boxes.iter().map(|word| &**word)), now());
        action(&words);
        fence(std::sync::atomic::Ordering::SeqCst);
        (now() - start) as f64 / TRANSFER as f64
    })
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let history = |seed| {
        let settings = seeds::settings(0, &mut fastrand::Rng::with_seed(0));
        machine::run(Settings { seed, ..settings }, || {
            let (pool, ledger) = (Builder::fixed(32).build().unwrap(), Ledger::new(32));
            let handle = pool.handle();
            let ends = together(32, move |submitter| {
                let send = |_| handle.submit(ledger.task(submitter, 100 * NS)).unwrap();
                Vec::from_iter((0..200).map(send))
                    .into_iter()
                    .for_each(|task| task.join().unwrap());
                now()
            });
            (ends, machine::transfers())
        })
    };
    let first = history(1);
    assert_ne!(first, history(2));
    assert_eq!(first, history(1));
}

#[test]
#[should_panic = "deadlock"]
fn a_deadlock_fails() {
    on_cores(2, || thread::spawn(thread::park).join().unwrap());
}

#[test]
#[should_panic = "livelock"]
fn a_livelock_fails() {
    on_cores(2, || std::iter::repeat_with(spin_loop).count());
}

#[test]
#[should_panic = "thread 1 panicked: on purpose"]
fn a_panic_of_any_thread_fails() {
    on_cores(2, || drop(thread::spawn(|| panic!("on purpose")).join()));
}

#[test]
fn scans_and_stores_overlap_their_misses_but_locked_instructions_do_not() {
    let scan = transfers_taken_by(|words| words.iter().for_each(|word| _ = word.load(Relaxed)));
    let stores = transfers_taken_by(|words| words.iter().for_each(|word| word.store(1, Relaxed)));
    let swaps = transfers_taken_by(|words| words.iter().for_each(|word| _ = word.swap(1, Relaxed)));
    let prefetched_swaps = transfers_taken_by(|words| {
        words.iter().for_each(|&word| prefetch_for_write(word));
        words.iter().for_each(|word| _ = word.swap(1, Relaxed));
    });
    for overlapped in [scan, stores, prefetched_swaps] {
        assert!((2.0..8.0).contains(&overlapped), "{scan} {stores} {prefetched_swaps}");
    }
    assert!(swaps > 48.0, "{swaps}");
}

#[test]
fn a_contended_line_serves_one_core_at_a_time() {
    let length = on_cores(16, || {
        let word = CachePadded::new(AtomicU64::new(0));
        let spans = together(16, move |_| {
            let start = now();
            (0..1000).for_each(|_| _ = word.fetch_add(1, Relaxed));
            now() - start
        });
        spans.into_iter().max().unwrap()
    });
    assert!((15_000..18_000).contains(&(length / TRANSFER)), "{length}");
}

#[test]
fn threads_share_a_core_by_time_slices_and_by_yields() {
    let first_end = |step: fn()| {
        let run = move |_| {
            (0..1000).for_each(|_| step());
            now()
        };
        on_cores(1, move || together(2, run).into_iter().min().unwrap())
    };
    assert!(first_end(|| work(20 * US)) > 35 * MS);
    assert!(first_end(|| (work(US), thread::yield_now()).1) > 4 * MS);
}

#[test]
fn locks_exclude_and_wake_their_waiters() {
    let totals = on_cores(4, || {
        let locks = Rc::new((Mutex::new(0), RwLock::new(0)));
        let shared = locks.clone();
        together(16, move |_| {
            for _ in 0..50 {
                let mut count = lock(&shared.0);
                work(5 * US);
                assert!(shared.0.try_lock().is_err());
                *count += 1;
                drop(count);
                let seen = shared.1.read().unwrap();
                work(5 * US);
                drop(seen);
                *shared.1.write().unwrap() += 1;
            }
        });
        (*lock(&locks.0), *locks.1.read().unwrap())
    });
    assert_eq!(totals, (800, 800));
}
