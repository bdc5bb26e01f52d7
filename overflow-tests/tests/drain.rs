//! Measures the memory that it takes to drain a store. This test has a process to itself, because
//! it counts the allocations of every thread.

#[path = "../../tests/support/counting.rs"]
mod counting;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use ctlpool::ThreadPool;
use ctlpool::overflow::{FileStore, Record, Store};

/// The most heap, in bytes, that is in use while `count` jobs of 256 bytes are drained.
fn peak_of_draining(count: u64) -> isize {
    let folder = tempfile::tempdir().unwrap();
    let store = FileStore::open(folder.path().join("jobs.redb")).unwrap();
    let batch =
        vec![Record::new(0.into(), format!("{:?}", "x".repeat(254)).into_bytes().into()); 1000];
    (0..count / 1000).for_each(|_| assert!(store.put(&batch).iter().all(Result::is_ok)));

    let (pool, peak) = (ThreadPool::fixed(2).unwrap(), Arc::new(AtomicIsize::new(0)));
    let seen = peak.clone();
    let jobs = pool.overflow_to(store).start(move |_: &String, _| {
        seen.fetch_max(counting::COMMON.bytes.load(Relaxed), Relaxed);
        Ok(())
    });
    let jobs = jobs.unwrap();
    support::eventually("the store has drained", || jobs.stats().succeeded == count);
    peak.load(Relaxed)
}

#[test]
fn draining_a_million_jobs_takes_no_more_memory_than_a_tenth_of_them() {
    let (tenth, million) = (peak_of_draining(100_000), peak_of_draining(1_000_000));
    println!(
        "peak heap: {} KiB for 100,000 jobs, and {} KiB for a million",
        tenth >> 10,
        million >> 10
    );
    assert!(million < tenth + (4 << 20) && million < 32 << 20);
}
