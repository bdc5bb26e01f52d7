//! The memory of a spike goes back. Another thread frees it, so this has a process to itself.

#[path = "support/counting.rs"]
mod counting;
mod support;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use counting::COMMON;
use ctlpool::{Builder, Idle, PoolHandle, Queue};
use support::{Gate, eventually};

const BACKLOG: isize = 300_000;
const KEPT: isize = 6 << 20;

fn bytes() -> isize {
    COMMON.bytes.load(Relaxed)
}

fn spike(pool: &PoolHandle, level: u8) {
    let gate = Gate::holding(pool, 1);
    (0..BACKLOG).for_each(|_| pool.task().priority(level).execute(|| ()).unwrap());
    assert!(bytes() > 64 * BACKLOG);
    gate.open();
    pool.wait_idle();
}

#[test]
fn what_a_spike_took_goes_back_after_a_keep_alive() {
    let single =
        || Builder::single().queue(Queue::unbounded()).keep_alive(Duration::from_millis(20));
    let builders = [
        single(),
        single().queue(Queue::sharded(usize::MAX)),
        single().queue(Queue::priority(3, usize::MAX)),
        single().retire_core_threads(true),
        single().idle(Idle::Spin),
    ];
    for pool in builders.map(|builder| move || builder.build().unwrap()) {
        let pool = pool();
        for level in 0..3 {
            spike(&pool, level);
            eventually("the memory goes back", || bytes() < KEPT);
        }
    }

    // A trickle of tasks does not count as a backlog.
    let pool = single().build().unwrap();
    spike(&pool, 0);
    eventually("the memory goes back", || {
        pool.submit(|| ()).unwrap().join().unwrap();
        bytes() < KEPT
    });

    // Until the keep-alive is over, the next spike finds the memory there.
    pool.reconfigure(|config| config.keep_alive = Duration::MAX).unwrap();
    (0..2).for_each(|_| spike(&pool, 0));
    let allocations = COMMON.allocations.load(Relaxed);
    spike(&pool, 0);
    // The gate has one.
    assert!(COMMON.allocations.load(Relaxed) - allocations <= 1);
    pool.reconfigure(|config| config.keep_alive = Duration::ZERO).unwrap();
    eventually("the memory goes back", || bytes() < KEPT);
}
