//! Each policy on a pool that stays full, and cancels. No peer has policies, so the peer is what a
//! user would write on a bounded channel.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crossbeam_channel::TrySendError;
use ctlpool::{Builder, Queue, ThreadPool, WhenFull};

use super::case::{Case, cores, in_batches, timed};
use super::pools::{Boxed, ChannelPool, Pool};

const CAPACITY: usize = 1024;

/// A pool whose one worker is held until the sender is dropped, with `queued` tasks behind it.
fn held<P: Pool>(pool: P, queued: usize) -> (mpsc::Sender<()>, P) {
    let ((release, released), (arrive, arrived)) = (mpsc::channel(), mpsc::channel());
    pool.execute(move || _ = arrive.send(()).map(|()| released.recv()));
    arrived.recv().unwrap();
    (0..queued).for_each(|_| pool.execute(|| ()));
    (release, pool)
}

fn task(id: u64) -> impl FnOnce() + Send + 'static {
    move || _ = black_box(id)
}

fn policy_case(name: &str, policy: WhenFull, by_hand: fn(&ChannelPool, Boxed)) -> Case {
    let ours = Builder::single().queue(Queue::bounded(CAPACITY)).when_full(policy);
    Case::new(format!("full pool, {name}"), 200_000)
        .with(
            ThreadPool::NAME,
            move || held(ours.clone().build().unwrap(), CAPACITY),
            |(_, pool), tasks| {
                timed(|| {
                    (0..tasks)
                        .for_each(|id| _ = black_box(&ctlpool::PoolHandle::execute(pool, task(id))))
                })
            },
        )
        .with(
            ChannelPool::NAME,
            || held(ChannelPool::new(1, CAPACITY), CAPACITY),
            move |(_, pool), tasks| {
                let offer = |id| match pool.sender().try_send(Box::new(task(id))) {
                    Err(TrySendError::Full(refused)) => by_hand(pool, refused),
                    _ => unreachable!("the pool stays full"),
                };
                timed(|| (0..tasks).for_each(offer))
            },
        )
}

/// Submits a hundred tasks, cancels them, and waits until the pool has got past them.
fn cancels<H>(
    pool: &impl Pool,
    tasks: u64,
    submit: impl Fn(u64) -> H,
    cancel: impl Fn(H),
) -> Duration {
    in_batches(tasks, 100, |size| {
        Vec::from_iter((0..size).map(&submit)).into_iter().for_each(&cancel);
        pool.call(|| 0);
    })
}

fn cancel_case() -> Case {
    let flagged = |pool: &ChannelPool, id| {
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let flag = is_cancelled.clone();
        pool.execute(move || _ = (!flag.load(Relaxed)).then(task(id)));
        is_cancelled
    };
    Case::new("submit and cancel", 50_000)
        .with(
            ThreadPool::NAME,
            || ThreadPool::with_workers(cores()),
            |pool, tasks| {
                cancels(
                    pool,
                    tasks,
                    |id| pool.submit(task(id)).unwrap(),
                    |handle| _ = handle.cancel(),
                )
            },
        )
        .with(
            "spawn_blocking",
            || tokio::runtime::Runtime::with_workers(cores()),
            |pool, tasks| {
                cancels(pool, tasks, |id| pool.spawn_blocking(task(id)), |handle| handle.abort())
            },
        )
        .with(
            "crossbeam-channel and a flag",
            || ChannelPool::with_workers(cores()),
            move |pool, tasks| {
                cancels(pool, tasks, |id| flagged(pool, id), |flag| flag.store(true, Relaxed))
            },
        )
}

pub fn cases() -> Vec<Case> {
    vec![
        policy_case("Reject", WhenFull::Reject, |_, refused| drop(black_box(refused))),
        policy_case("CallerRuns", WhenFull::CallerRuns, |_, refused| refused()),
        policy_case("Discard", WhenFull::Discard, |_, refused| drop(refused)),
        policy_case("DiscardOldest", WhenFull::DiscardOldest, |pool, newest| {
            drop(pool.receiver.try_recv());
            pool.sender().send(newest).unwrap();
        }),
        policy_case("a custom policy", WhenFull::custom(|task, _| Err(task)), |_, refused| {
            drop(black_box(refused))
        }),
        cancel_case(),
    ]
}
