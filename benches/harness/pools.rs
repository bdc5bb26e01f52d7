//! Each pool behind one interface.

use std::thread::{self, JoinHandle};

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

/// Threads that drain a bounded crossbeam channel, of the size of ctlpool's default queue.
pub struct ChannelPool {
    sender: Option<crossbeam_channel::Sender<Box<dyn FnOnce() + Send>>>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool for ChannelPool {
    const NAME: &str = "crossbeam-channel";

    fn with_workers(workers: usize) -> Self {
        let (sender, receiver) = crossbeam_channel::bounded::<Box<dyn FnOnce() + Send>>(8192);
        let start = |_| {
            let receiver = receiver.clone();
            thread::spawn(move || receiver.iter().for_each(|task| task()))
        };
        Self { workers: (0..workers).map(start).collect(), sender: Some(sender) }
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.sender.as_ref().unwrap().send(Box::new(task)).unwrap();
    }
}

impl Drop for ChannelPool {
    fn drop(&mut self) {
        self.sender = None;
        self.workers.drain(..).for_each(|worker| worker.join().unwrap());
    }
}
