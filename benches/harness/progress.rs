//! Counts finished tasks without making their workers share a cache line.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;

use crossbeam_utils::CachePadded;

/// More than the threads of any one pool, which get consecutive counts.
const THREADS: usize = 1024;

static FINISHED: [CachePadded<AtomicU64>; THREADS] =
    [const { CachePadded::new(AtomicU64::new(0)) }; THREADS];

thread_local! {
    static OWN_COUNT: &'static AtomicU64 = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        &FINISHED[NEXT.fetch_add(1, Relaxed) % THREADS]
    };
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

fn total() -> u64 {
    FINISHED.iter().map(|count| count.load(Acquire)).sum()
}

/// Calls `submit`, and waits until `tasks` more have finished.
pub fn await_tasks(tasks: u64, submit: impl FnOnce()) {
    let goal = total() + tasks;
    submit();
    while total() < goal {
        thread::yield_now();
    }
}
