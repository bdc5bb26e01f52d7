//! Batches, and async callers. Every task is a task of its own, in the peers too.

use std::hint::black_box;
use std::sync::Arc;

use ctlpool::{Builder, Completions, Queue, ThreadPool};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::case::{Case, cores, in_batches, timed};
use super::pools::{ChannelPool, Pool};
use super::progress::{await_tasks, small_task};

const TASKS: u64 = 50_000;

fn ours() -> ThreadPool {
    ThreadPool::fixed(cores()).unwrap()
}

/// The results of `size` tasks, in the order in which they finish.
fn results(pool: &impl Pool, size: u64) -> impl Iterator<Item = u64> {
    let (sender, receiver) = crossbeam_channel::unbounded();
    for id in 0..size {
        let sender = sender.clone();
        pool.execute(move || _ = sender.send(id));
    }
    receiver.into_iter().take(size as usize)
}

#[derive(Clone, Copy)]
enum Call {
    ExecuteAll,
    InvokeAll,
    InvokeAny,
    Completions,
}

impl Call {
    fn on_ours(self, pool: &ThreadPool, size: u64) {
        let jobs = (0..size).map(|id| move || id);
        match self {
            Self::ExecuteAll => {
                await_tasks(size, || pool.execute_all((0..size).map(small_task)).unwrap())
            }
            Self::InvokeAll => drop(black_box(pool.invoke_all(jobs).unwrap())),
            Self::InvokeAny => _ = black_box(pool.invoke_any(jobs).unwrap()),
            Self::Completions => {
                let completions: Completions<_> =
                    jobs.map(|job| pool.submit(job).unwrap()).collect();
                assert_eq!(completions.count() as u64, size);
            }
        }
    }

    fn on_peer(self, pool: &impl Pool, size: u64) {
        match self {
            Self::ExecuteAll => {
                await_tasks(size, || (0..size).for_each(|id| pool.execute(small_task(id))))
            }
            Self::InvokeAll => {
                let mut in_order = vec![None; size as usize];
                results(pool, size).for_each(|id| in_order[id as usize] = Some(id));
                black_box(in_order);
            }
            Self::InvokeAny => _ = black_box(results(pool, size).next()),
            Self::Completions => assert_eq!(results(pool, size).count() as u64, size),
        }
    }

    fn enter<P: Pool>(self, case: Case, size: u64) -> Case {
        case.with(
            P::NAME,
            || P::with_workers(cores()),
            move |pool, tasks| in_batches(tasks, size, |size| self.on_peer(pool, size)),
        )
    }

    fn case(self, name: &str, size: u64) -> Case {
        let case = Case::new(format!("{name}, batches of {size}"), TASKS).with(
            "ctlpool",
            ours,
            move |pool, tasks| in_batches(tasks, size, |size| self.on_ours(pool, size)),
        );
        self.enter::<ChannelPool>(self.enter::<rayon::ThreadPool>(case, size), size)
    }
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().max_blocking_threads(cores()).build().unwrap()
}

/// Shares the calls out among `callers` async tasks.
fn async_calls<F: Future<Output = ()> + Send>(
    runtime: &Runtime,
    callers: u64,
    calls: u64,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> std::time::Duration {
    let caller = |first| {
        let call = call.clone();
        runtime.spawn(async move {
            for id in (first..calls).step_by(callers as usize) {
                call(id).await;
            }
        })
    };
    timed(|| {
        (0..callers)
            .map(caller)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|done| runtime.block_on(done).unwrap())
    })
}

pub fn cases() -> Vec<Case> {
    const CAPACITY: usize = 64;
    let mut cases = Vec::new();
    for size in [16, TASKS] {
        cases.push(Call::ExecuteAll.case("execute_all", size));
        cases.push(Call::InvokeAll.case("invoke_all", size));
        cases.push(Call::InvokeAny.case("invoke_any", size));
        cases.push(Call::Completions.case("completion order", size));
    }
    for callers in [1, 1000] {
        let ours = || {
            (runtime(), Builder::fixed(cores()).queue(Queue::bounded(CAPACITY)).build().unwrap())
        };
        let theirs = || (runtime(), Arc::new(Semaphore::new(CAPACITY + cores())));
        let case =
            Case::new(format!("await room and result, {callers} on tokio"), 5_000)
                .with("ctlpool", ours, move |(runtime, pool), calls| {
                    let pool = pool.handle();
                    async_calls(runtime, callers, calls, move |id| {
                        let pool = pool.clone();
                        async move {
                            assert_eq!(pool.submit_async(move || id).await.unwrap().await, Ok(id))
                        }
                    })
                })
                .with("spawn_blocking", theirs, move |(runtime, room), calls| {
                    let room = room.clone();
                    async_calls(runtime, callers, calls, move |id| {
                        let room = room.clone();
                        async move {
                            let _permit = room.acquire().await.unwrap();
                            assert_eq!(tokio::task::spawn_blocking(move || id).await.unwrap(), id);
                        }
                    })
                });
        cases.push(case);
    }
    cases
}
