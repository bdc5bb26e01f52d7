//! Counts finished tasks without making their workers share a cache line.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use crossbeam_utils::CachePadded;

/// More than the threads of any one pool, which get consecutive counts.
const THREADS: usize = 1024;

static NEXT_COUNT: AtomicUsize = AtomicUsize::new(0);

static FINISHED: [CachePadded<AtomicU64>; THREADS] =
    [const { CachePadded::new(AtomicU64::new(0)) }; THREADS];

thread_local! {
    static OWN_COUNT: &'static AtomicU64 = &FINISHED[NEXT_COUNT.fetch_add(1, Relaxed) % THREADS];
}

#[inline]
pub fn finish() {
    OWN_COUNT.with(|count| count.store(count.load(Relaxed) + 1, Release));
}

pub fn small_task(id: u64) -> impl FnOnce() + Send + 'static {
    move || {
        std::hint::black_box(id);
        finish();
    }
}

/// Keeps `total` short. The caller has the first count, and no other thread may use its own again.
pub fn forget_threads() {
    OWN_COUNT.with(|_| NEXT_COUNT.store(1, Relaxed));
    FINISHED.iter().for_each(|count| count.store(0, Relaxed));
}

fn total() -> u64 {
    FINISHED.iter().take(NEXT_COUNT.load(Relaxed)).map(|count| count.load(Acquire)).sum()
}

/// Calls `submit`, and waits until `tasks` more have finished.
pub fn await_tasks(tasks: u64, submit: impl FnOnce()) {
    let goal = total() + tasks;
    submit();
    // A long wait must leave its core to the workers.
    let mut yields = 0..2000;
    while total() < goal {
        yields
            .next()
            .map_or_else(|| thread::sleep(Duration::from_micros(50)), |_| thread::yield_now());
    }
}
