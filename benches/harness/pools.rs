//! Each pool behind one interface.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use executors::parker::DynParker;
use executors::{Executor, crossbeam_channel_pool, crossbeam_workstealing_pool};

use super::case::Case;

/// Something to do for each pool in turn.
pub trait Visitor {
    fn visit<P: Pool>(&mut self);
}

/// ctlpool comes first.
pub fn visit_every_pool(visitor: &mut impl Visitor) {
    visitor.visit::<ctlpool::ThreadPool>();
    visit_peers(visitor);
}

fn visit_peers(visitor: &mut impl Visitor) {
    visitor.visit::<threadpool::ThreadPool>();
    visitor.visit::<rayon::ThreadPool>();
    visitor.visit::<tokio::runtime::Runtime>();
    visitor.visit::<rusty_pool::ThreadPool>();
    visitor.visit::<Executors<crossbeam_channel_pool::ThreadPool>>();
    visitor.visit::<Executors<crossbeam_workstealing_pool::ThreadPool<DynParker>>>();
    visitor.visit::<ChannelPool>();
}

/// Work that any pool can do.
pub trait Workload: Copy + 'static {
    fn time(self, pool: &impl Pool, operations: u64) -> Duration;

    /// Runs the building of a pool, and each timing.
    fn around<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }
}

impl Case {
    /// Enters `ThreadPool::fixed`, and every peer.
    pub fn with_every_pool(self, workers: usize, workload: impl Workload) -> Self {
        self.with_ours(ctlpool::Builder::fixed(workers), workload).with_peers(workers, workload)
    }

    pub fn with_ours(self, builder: ctlpool::Builder, workload: impl Workload) -> Self {
        self.with_pool(move || builder.clone().build().unwrap(), workload)
    }

    pub fn with_peers(self, workers: usize, workload: impl Workload) -> Self {
        struct Entering<W>(Option<Case>, usize, W);

        impl<W: Workload> Visitor for Entering<W> {
            fn visit<P: Pool>(&mut self) {
                let workers = self.1;
                self.0 = self
                    .0
                    .take()
                    .map(|case| case.with_pool(move || P::with_workers(workers), self.2));
            }
        }
        let mut entering = Entering(Some(self), workers, workload);
        visit_peers(&mut entering);
        entering.0.unwrap()
    }

    pub fn with_pool<P: Pool>(
        self,
        build: impl Fn() -> P + 'static,
        workload: impl Workload,
    ) -> Self {
        let time = move |pool: &P, operations| workload.around(|| workload.time(pool, operations));
        self.with(P::NAME, move || workload.around(&build), time)
    }
}

pub trait Pool: Sync + 'static {
    const NAME: &str;

    fn with_workers(workers: usize) -> Self;

    fn execute(&self, task: impl FnOnce() + Send + 'static);

    /// Runs `task` on the pool, and waits for its result. Pools without handles get a channel.
    fn call(&self, task: impl FnOnce() -> u64 + Send + 'static) -> u64 {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.execute(move || sender.send(task()).unwrap());
        receiver.recv().unwrap()
    }
}

impl Pool for ctlpool::ThreadPool {
    const NAME: &str = "ctlpool";

    fn with_workers(workers: usize) -> Self {
        Self::fixed(workers).unwrap()
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        ctlpool::PoolHandle::execute(self, task).unwrap();
    }

    fn call(&self, task: impl FnOnce() -> u64 + Send + 'static) -> u64 {
        self.submit(task).unwrap().join().unwrap()
    }
}

impl Pool for threadpool::ThreadPool {
    const NAME: &str = "threadpool";

    fn with_workers(workers: usize) -> Self {
        Self::new(workers)
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.execute(task);
    }
}

impl Pool for rayon::ThreadPool {
    const NAME: &str = "rayon";

    fn with_workers(workers: usize) -> Self {
        rayon::ThreadPoolBuilder::new().num_threads(workers).build().unwrap()
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.spawn(task);
    }
}

impl Pool for tokio::runtime::Runtime {
    const NAME: &str = "spawn_blocking";

    fn with_workers(workers: usize) -> Self {
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(workers).build().unwrap()
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.spawn_blocking(task);
    }
}

impl Pool for rusty_pool::ThreadPool {
    const NAME: &str = "rusty_pool";

    fn with_workers(workers: usize) -> Self {
        let pool = Self::new(workers, workers, Duration::from_secs(60));
        pool.start_core_threads();
        pool
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.execute(task);
    }
}

/// The workers of these pools panic if the pool is dropped without a shutdown.
struct Executors<E: Executor>(E);

impl<E: Executor> Drop for Executors<E> {
    fn drop(&mut self) {
        self.0.shutdown_borrowed().unwrap();
    }
}

impl Pool for Executors<crossbeam_channel_pool::ThreadPool> {
    const NAME: &str = "executors (channel)";

    fn with_workers(workers: usize) -> Self {
        Self(crossbeam_channel_pool::ThreadPool::new(workers))
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.execute(task);
    }
}

impl Pool for Executors<crossbeam_workstealing_pool::ThreadPool<DynParker>> {
    const NAME: &str = "executors (stealing)";

    fn with_workers(workers: usize) -> Self {
        Self(crossbeam_workstealing_pool::pool_with_auto_parker(workers))
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.execute(task);
    }
}

pub type Boxed = Box<dyn FnOnce() + Send>;

/// Threads that drain a bounded crossbeam channel.
pub struct ChannelPool {
    sender: Option<crossbeam_channel::Sender<Boxed>>,
    pub receiver: crossbeam_channel::Receiver<Boxed>,
    workers: Vec<JoinHandle<()>>,
}

impl ChannelPool {
    pub fn new(workers: usize, capacity: usize) -> Self {
        let (sender, receiver) = crossbeam_channel::bounded::<Boxed>(capacity);
        let start = |_| {
            let receiver = receiver.clone();
            thread::spawn(move || receiver.iter().for_each(|task| task()))
        };
        Self { workers: (0..workers).map(start).collect(), sender: Some(sender), receiver }
    }

    pub fn sender(&self) -> &crossbeam_channel::Sender<Boxed> {
        self.sender.as_ref().unwrap()
    }
}

impl Pool for ChannelPool {
    const NAME: &str = "crossbeam-channel";

    /// With the capacity of ctlpool's default queue.
    fn with_workers(workers: usize) -> Self {
        Self::new(workers, 8192)
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.sender().send(Box::new(task)).unwrap();
    }
}

impl Drop for ChannelPool {
    fn drop(&mut self) {
        self.sender = None;
        self.workers.drain(..).for_each(|worker| worker.join().unwrap());
    }
}
