//! Tasks that do nothing, as fast as they are taken. The time runs until the last has finished.

use std::hint::black_box;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use ctlpool::{Builder, Queue, ThreadPool};

use super::case::{Case, cores, in_batches, on_threads, timed};
use super::jdk;
use super::pools::{ChannelPool, Pool, Workload};
use super::progress::{await_tasks, finish, small_task};

#[derive(Clone, Copy)]
pub struct Flood {
    pub producers: usize,
}

impl Workload for Flood {
    fn time(self, pool: &impl Pool, tasks: u64) -> Duration {
        flood(self.producers, tasks, |id| pool.execute(small_task(id)))
    }
}

pub fn flood(producers: usize, tasks: u64, execute: impl Fn(u64) + Sync) -> Duration {
    timed(|| await_tasks(tasks, || on_threads(producers as u64, tasks, execute)))
}

#[derive(Clone, Copy)]
struct LargeClosures {
    producers: usize,
}

impl Workload for LargeClosures {
    fn time(self, pool: &impl Pool, tasks: u64) -> Duration {
        flood(self.producers, tasks, |id| {
            let captured = [id; 25];
            pool.execute(move || {
                black_box(&captured);
                finish();
            });
        })
    }
}

fn backlogs<P: Pool>(build: impl Fn() -> P, size: u64, tasks: u64) -> Duration {
    in_batches(tasks, size, |size| {
        let (pool, gate) = (build(), Arc::new(RwLock::new(())));
        await_tasks(size, || {
            let (_shut, worker_gate) = (gate.write(), gate.clone());
            pool.execute(move || drop(worker_gate.read()));
            (0..size).for_each(|id| pool.execute(small_task(id)));
        });
    })
}

pub fn cases() -> Vec<Case> {
    let (mut cases, cores, has_jdk) = (Vec::new(), cores(), jdk::is_installed());
    let (half, many) = (cores.div_ceil(2), 4 * cores);
    let mut shapes = vec![
        (1, 1),
        (1, cores),
        (1, many),
        (half, half),
        (cores, cores),
        (2 * cores, 2 * cores),
        (many, 1),
        (many, many),
    ];
    shapes.sort_unstable();
    shapes.dedup();
    let flood_case = |name, queue, producers, workers| {
        let (case, flood) = (
            Case::new(format!("{name}, {producers} to {workers}"), 1_000_000),
            Flood { producers },
        );
        let case =
            case.with_ours(Builder::fixed(workers).queue(queue), flood).with_peers(workers, flood);
        if has_jdk { jdk::enter_floods(case, producers, workers) } else { case }
    };
    for (producers, workers) in shapes {
        cases.push(flood_case("flood", Queue::default(), producers, workers));
    }
    let sharded = Queue::sharded(Queue::default().capacity());
    for (producers, workers) in
        [(1, 1), (cores, cores), (2 * cores, 2 * cores), (many, 1), (many, many)]
    {
        cases.push(flood_case("sharded flood", sharded.clone(), producers, workers));
    }
    for (producers, workers) in [(1, 1), (1, cores), (cores, cores)] {
        let case = Case::new(format!("200-byte closures, {producers} to {workers}"), 200_000);
        cases.push(case.with_every_pool(workers, LargeClosures { producers }));
    }

    let one = Flood { producers: 1 };
    let with_queue = |queue| Builder::fixed(cores).queue(queue);
    cases.push(
        Case::new("unbounded queue, flood", 400_000)
            .with_ours(with_queue(Queue::unbounded()), one)
            .with_peers(cores, one),
    );
    let growing = Builder::fixed(cores).max_threads(2 * cores);
    cases.push(
        Case::new("core below max, flood", 400_000).with_ours(growing, one).with_peers(cores, one),
    );
    for (name, queue, capacity) in
        [("queue of 16", Queue::bounded(16), 16), ("hand-off", Queue::handoff(), 0)]
    {
        let case = Case::new(format!("{name}, flood"), 20_000).with_ours(with_queue(queue), one);
        cases.push(case.with_pool(move || ChannelPool::new(cores, capacity), one));
    }

    for size in [100_000, 1_000_000] {
        let unbounded =
            || -> ThreadPool { Builder::single().queue(Queue::unbounded()).build().unwrap() };
        let case = Case::new(format!("fill and drain a new backlog of {size}"), size)
            .with("ctlpool", || (), move |(), tasks| backlogs(unbounded, size, tasks))
            .with(
                "threadpool",
                || (),
                move |(), tasks| backlogs(|| threadpool::ThreadPool::new(1), size, tasks),
            )
            .with(
                "rayon",
                || (),
                move |(), tasks| backlogs(|| rayon::ThreadPool::with_workers(1), size, tasks),
            );
        cases.push(case);
    }
    cases
}
