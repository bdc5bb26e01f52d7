//! Priorities, keys, expiry and resizing. No well-kept pool has the first three, so the peers are
//! what a user would write instead.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ctlpool::{Builder, Queue, ThreadPool};

use super::case::{Case, cores, in_batches, timed};
use super::pools::{Boxed, ChannelPool, Pool};
use super::progress::{await_tasks, small_task};

#[derive(Default)]
struct Backlog {
    /// The key, a serial number, and a slot.
    order: BinaryHeap<Reverse<(u64, u64, usize)>>,
    slots: Vec<Option<Boxed>>,
    free: Vec<usize>,
    serial: u64,
    sleepers: usize,
    closed: bool,
}

/// Threads on a binary heap behind a mutex.
struct HeapPool(Arc<(Mutex<Backlog>, Condvar)>, Vec<JoinHandle<()>>);

impl HeapPool {
    fn new() -> Self {
        let shared = Arc::new((Mutex::new(Backlog::default()), Condvar::new()));
        let start = |shared: Arc<_>| {
            thread::spawn(move || {
                std::iter::from_fn(|| Self::next(&shared)).for_each(|task| task())
            })
        };
        Self(shared.clone(), (0..cores()).map(|_| start(shared.clone())).collect())
    }

    fn next((backlog, arrived): &(Mutex<Backlog>, Condvar)) -> Option<Boxed> {
        let mut backlog = backlog.lock().unwrap();
        backlog.sleepers += 1;
        backlog = arrived
            .wait_while(backlog, |backlog| backlog.order.is_empty() && !backlog.closed)
            .unwrap();
        backlog.sleepers -= 1;
        let Reverse((.., slot)) = backlog.order.pop()?;
        backlog.free.push(slot);
        backlog.slots[slot].take()
    }

    fn execute(&self, key: u64, task: Boxed) {
        let mut backlog = self.0.0.lock().unwrap();
        let Backlog { order, slots, free, serial, sleepers, .. } = &mut *backlog;
        let slot = free.pop().unwrap_or(slots.len());
        slots.resize_with(slots.len().max(slot + 1), || None);
        slots[slot] = Some(task);
        *serial += 1;
        order.push(Reverse((key, *serial, slot)));
        let wake = *sleepers > 0;
        drop(backlog);
        if wake {
            self.0.1.notify_one();
        }
    }
}

impl Drop for HeapPool {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().closed = true;
        self.0.1.notify_all();
        self.1.drain(..).for_each(|worker| worker.join().unwrap());
    }
}

fn with_queue(queue: Queue) -> impl Fn() -> ThreadPool {
    move || Builder::fixed(cores()).queue(queue.clone()).build().unwrap()
}

/// Bursts of `size` tasks with random keys below `keys`, each burst waited for.
fn bursts(tasks: u64, size: u64, keys: u64, execute: impl Fn(u64)) -> Duration {
    let mut random = fastrand::Rng::with_seed(1);
    in_batches(tasks, size, |size| {
        await_tasks(size, || (0..size).for_each(|_| execute(random.u64(..keys))))
    })
}

fn resizes(changes: u64, mut resize: impl FnMut(usize)) -> Duration {
    timed(|| (0..changes).for_each(|change| resize(change as usize % 2)))
}

pub fn cases() -> Vec<Case> {
    const TASKS: u64 = 100_000;
    const PATIENT: Duration = Duration::from_secs(60);
    let mut cases = Vec::new();
    for size in [100, TASKS] {
        let heap = |keys| {
            move |pool: &HeapPool, tasks| {
                bursts(tasks, size, keys, |key| pool.execute(key, Box::new(small_task(key))))
            }
        };
        cases.push(
            Case::new(format!("4 priority levels, bursts of {size}"), TASKS)
                .with("ctlpool", with_queue(Queue::priority(4, usize::MAX)), move |pool, tasks| {
                    bursts(tasks, size, 4, |key| {
                        pool.task().priority(key as u8).execute(small_task(key)).unwrap()
                    })
                })
                .with("mutex and heap", HeapPool::new, heap(4)),
        );
        cases.push(
            Case::new(format!("random keys, bursts of {size}"), TASKS)
                .with("ctlpool", with_queue(Queue::keyed(usize::MAX)), move |pool, tasks| {
                    bursts(tasks, size, u64::MAX, |key| {
                        pool.task().key(key).execute(small_task(key)).unwrap()
                    })
                })
                .with("mutex and heap", HeapPool::new, heap(u64::MAX)),
        );
        cases.push(
            Case::new(format!("expiry, bursts of {size}"), TASKS)
                .with(
                    "ctlpool",
                    || Builder::fixed(cores()).expires_in(PATIENT).build().unwrap(),
                    move |pool, tasks| bursts(tasks, size, 1, |id| pool.execute(small_task(id))),
                )
                .with(
                    ChannelPool::NAME,
                    || ChannelPool::with_workers(cores()),
                    move |pool, tasks| {
                        bursts(tasks, size, 1, |id| {
                            let expiry = Instant::now() + PATIENT;
                            pool.execute(move || {
                                _ = (Instant::now() < expiry).then(small_task(id))
                            });
                        })
                    },
                ),
        );
    }
    for threads in [2, 64] {
        // Each change is followed by a task, so that neither pool can put off its work for ever.
        cases.push(
            Case::new(format!("resize a pool of {threads} by one, and run a task"), 500)
                .with(
                    "ctlpool",
                    move || Builder::fixed(threads).prestart(true).build().unwrap(),
                    move |pool, changes| {
                        resizes(changes, |extra| {
                            pool.resize(threads + extra).unwrap();
                            pool.call(|| 0);
                        })
                    },
                )
                .with(
                    "threadpool",
                    move || threadpool::ThreadPool::new(threads),
                    move |pool, changes| {
                        let mut pool = pool.clone();
                        resizes(changes, |extra| {
                            pool.set_num_threads(threads + extra);
                            pool.call(|| 0);
                        })
                    },
                ),
        );
    }
    cases
}
