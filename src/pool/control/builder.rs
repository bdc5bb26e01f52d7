//! Collects a pool's settings, and checks them.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::owner::ThreadPool;
use crate::cpu::Cpus;
use crate::observe::{Observer, ObserverOptions};
use crate::pool::admission::Admission;
use crate::pool::config::{
    BuildError, Config, Growth, Hooks, Idle, LiveConfig, NewThread, Placement, Queue, Settings,
    WhenFull, require,
};
use crate::pool::ctl::MAX_THREADS;
use crate::pool::dead_tasks::{DeadTasks, WORTH_COMPACTING};
use crate::pool::due_time::DueTime;
use crate::pool::recycler::BoxRecycler;
use crate::pool::shared::{Pool, PoolHandle};
use crate::pool::worker_set::{PoolId, WorkerSet};
use crate::queue::TaskQueue;
use crate::task::{Panic, PanicHook, Reporter};
use crate::unwind::QuietDrop;

/// The largest queue that `prestart` allocates. Its ring takes 128 MiB.
const MOST_PREALLOCATED: usize = 1_000_000;
const STACK_SIZES: std::ops::RangeInclusive<u64> = 16 << 10..=4 << 30;

/// The settings of a pool that is yet to be built.
///
/// A panic in any hook goes to [`on_panic`](Self::on_panic), and the pool carries on. The pool owns
/// its hooks, so one that holds the pool's own handle keeps its memory from being freed.
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder {
    name: Option<String>,
    core_threads: Option<usize>,
    max_threads: Option<usize>,
    keep_alive: Duration,
    retire_core_threads: bool,
    queue: Queue,
    when_full: WhenFull,
    growth: Growth,
    idle: Idle,
    expires_in: Option<Duration>,
    prestart: bool,
    stack_size: Option<usize>,
    placement: Placement,
    observed: ObserverOptions,
    hooks: Hooks,
    on_panic: Option<PanicHook>,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The defaults: a thread for each CPU, a queue of 8192, and [`WhenFull::Reject`].
    pub fn new() -> Self {
        Self {
            name: None,
            core_threads: None,
            max_threads: None,
            keep_alive: Duration::from_secs(60),
            retire_core_threads: false,
            queue: Queue::default(),
            when_full: WhenFull::default(),
            growth: Growth::default(),
            idle: Idle::default(),
            expires_in: None,
            prestart: false,
            stack_size: None,
            placement: Placement::default(),
            observed: ObserverOptions::default(),
            hooks: Hooks::default(),
            on_panic: None,
        }
    }

    /// The settings of [`ThreadPool::fixed`].
    pub fn fixed(threads: usize) -> Self {
        Self::new().core_threads(threads).max_threads(threads).when_full(WhenFull::Wait)
    }

    /// The settings of [`ThreadPool::single`].
    pub fn single() -> Self {
        Self::fixed(1)
    }

    /// The settings of [`ThreadPool::cached`].
    pub fn cached() -> Self {
        Self::fixed(512).core_threads(0).queue(Queue::handoff())
    }

    /// Names the pool, and its threads `name-1`, `name-2` and so on. The default is `pool-N`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// How many workers the pool starts before it queues a task, and keeps when they are idle.
    ///
    /// The default is `max_threads` if that is set, and otherwise the number of CPUs.
    #[doc(alias = "corePoolSize")]
    pub fn core_threads(mut self, count: usize) -> Self {
        self.core_threads = Some(count);
        self
    }

    /// The most workers that the pool may have, from 1 to 16,383. The default is `core_threads`.
    #[doc(alias = "maximumPoolSize")]
    pub fn max_threads(mut self, count: usize) -> Self {
        self.max_threads = Some(count);
        self
    }

    /// How long a worker beyond the core size may be idle before it retires. The default is 60 s.
    #[doc(alias = "keepAliveTime")]
    pub fn keep_alive(mut self, limit: Duration) -> Self {
        self.keep_alive = limit;
        self
    }

    /// Applies the keep-alive to every worker, so that an idle pool ends up with none.
    #[doc(alias = "allowCoreThreadTimeOut")]
    pub fn retire_core_threads(mut self, retire: bool) -> Self {
        self.retire_core_threads = retire;
        self
    }

    /// Where tasks wait. The default is `Queue::bounded(8192)`.
    #[doc(alias = "workQueue")]
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queue = queue;
        self
    }

    /// What happens to a task that finds the pool full. The default is [`WhenFull::Reject`].
    pub fn when_full(mut self, policy: WhenFull) -> Self {
        self.when_full = policy;
        self
    }

    /// When the pool grows beyond its core size. The default is [`Growth::QueueFirst`].
    pub fn growth(mut self, growth: Growth) -> Self {
        self.growth = growth;
        self
    }

    /// What idle workers do. The default is [`Idle::Adaptive`].
    pub fn idle(mut self, idle: Idle) -> Self {
        self.idle = idle;
        self
    }

    /// Limits the time that each task may wait in the queue. By default there is no limit. It does
    /// not apply to the tasks of a [`Scheduler`](crate::Scheduler).
    ///
    /// A task past its limit does not run, and its outcome is
    /// [`Expired`](crate::TaskError::Expired). It takes no room from then on, and a handle that is
    /// joined or awaited resolves then, even if every worker is stuck.
    pub fn expires_in(mut self, limit: Duration) -> Self {
        self.expires_in = Some(limit);
        self
    }

    /// Makes `build` start the core threads, wait for their start hooks, and allocate and touch the
    /// queue, so that the first tasks pay for none of it.
    ///
    /// A bounded queue takes up to 256 bytes for each task of its capacity, which may be 1,000,000
    /// at most; each priority level or shard counts as a queue. An unbounded one starts with the
    /// memory of the default queue.
    pub fn prestart(mut self, prestart: bool) -> Self {
        self.prestart = prestart;
        self
    }

    /// The stack size of each worker, from 16 KiB to 4 GiB. The default is that of [`std::thread`].
    /// A size below 256 KiB is raised to that, which a panic with a backtrace may need.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Keeps the workers on these CPUs, which are numbered as the OS numbers them. Without a size,
    /// the pool has one worker for each. Linux only: elsewhere `build` fails.
    ///
    /// By default, workers get the CPUs of the thread that builds the pool.
    #[doc(alias = "affinity")]
    pub fn pin_to(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.placement = Placement::Together(cpus.into_iter().collect());
        self
    }

    /// Like [`pin_to`](Self::pin_to), but the worker with [index](Self::on_thread_start) `i` gets
    /// the `i`th CPU alone. The pool can have no more threads than that, though one that starts
    /// while another is still ending may come to share a CPU.
    ///
    /// ```no_run
    /// use ctlpool::{Builder, Idle};
    ///
    /// let pool = Builder::new().pin_each_to([2, 3]).idle(Idle::Spin).prestart(true).build()?;
    /// # Ok::<(), ctlpool::BuildError>(())
    /// ```
    pub fn pin_each_to(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.placement = Placement::OneEach(cpus.into_iter().collect());
        self
    }

    /// Whether to publish the figures of this pool, its timers and its overflow layers through the
    /// `metrics` crate, labelled with its [name](Self::name). It needs the feature `metrics`, and a
    /// recorder for `metrics` 0.25 that is installed before `build`.
    ///
    /// Each task then records its wait and its run time, and is inline up to 24 bytes.
    /// Counters and gauges [follow](crate::publish_metrics) once a second.
    #[cfg(feature = "metrics")]
    pub fn metrics(mut self, enabled: bool) -> Self {
        self.observed.metrics = enabled;
        self
    }

    /// Whether each task runs under the `tracing` subscriber, and in the span, that were current
    /// when it was submitted, and rejections, dropped tasks, panics and failed thread starts are
    /// events with the target `ctlpool`. It needs the feature `tracing`. A task is then inline up
    /// to 24 bytes, and its subscriber and span cost one allocation.
    #[cfg(feature = "tracing")]
    pub fn tracing(mut self, enabled: bool) -> Self {
        self.observed.tracing = enabled;
        self
    }

    /// Decides whether and how each thread starts. It runs on the thread that needs the worker, but
    /// the new thread inherits nothing from that one. It is also called for the temporary threads
    /// that [stand in](crate::TaskHandle) for blocked workers. Those are started without it if it
    /// refuses.
    ///
    /// If it does not spawn the thread, the task goes to the queue if there is room and a worker,
    /// and otherwise comes back as [`NoThread`](crate::RejectReason::NoThread).
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::builder()
    ///     .thread_factory(|thread| match thread.number() {
    ///         number @ 1..=100 => thread.name(format!("teller {number}")).spawn(),
    ///         _ => Err(std::io::Error::other("this pool has had its share of threads")),
    ///     })
    ///     .build()?;
    /// # Ok::<(), ctlpool::BuildError>(())
    /// ```
    #[doc(alias = "ThreadFactory")]
    pub fn thread_factory(
        mut self,
        factory: impl Fn(NewThread<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.thread_factory = Some(QuietDrop::new(Arc::new(factory)));
        self
    }

    /// Runs on each new worker, before its first task. It gets the worker's index: the lowest
    /// number, from 0, that no other worker has. A worker keeps it until its stop hook has run, so
    /// while one retires and another starts, an index can reach `max_threads`.
    ///
    /// It also runs on a thread that [stands in](crate::TaskHandle) for a blocked worker, whose
    /// index is `max_threads` or higher.
    pub fn on_thread_start(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.hooks.on_thread_start = Some(QuietDrop::new(Arc::new(hook)));
        self
    }

    /// Runs on each worker, after its last task. It gets the index that the worker had.
    pub fn on_thread_stop(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.hooks.on_thread_stop = Some(QuietDrop::new(Arc::new(hook)));
        self
    }

    /// Runs on a worker before each task, and never in the middle of one: a task that a worker runs
    /// by [joining](crate::TaskHandle::join) it counts as a part of the joining task.
    #[doc(alias = "beforeExecute")]
    pub fn before_task(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.before_task = Some(QuietDrop::new(Arc::new(hook)));
        self
    }

    /// Runs on a worker after each task, before its handle learns the outcome. It gets the task's
    /// panic, if there was one.
    #[doc(alias = "afterExecute")]
    pub fn after_task(mut self, hook: impl Fn(Option<&Panic>) + Send + Sync + 'static) -> Self {
        self.hooks.after_task = Some(QuietDrop::new(Arc::new(hook)));
        self
    }

    /// Gets, once, each panic that no handle will read: of a task, a hook or a destructor. The
    /// default prints a line to standard error.
    #[doc(alias = "UncaughtExceptionHandler")]
    pub fn on_panic(mut self, hook: impl Fn(Panic) + Send + Sync + 'static) -> Self {
        self.on_panic = Some(QuietDrop::new(Arc::new(hook)));
        self
    }

    /// Runs once, after the last worker's stop hook and before anyone sees the pool as terminated.
    #[doc(alias = "terminated")]
    pub fn on_terminated(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.on_terminated = Some(QuietDrop::new(Arc::new(hook)));
        self
    }

    /// Builds the pool. It has no workers until it gets tasks, unless it is prestarted.
    ///
    /// Every thread of the pool inherits its priority, scheduling policy, CPUs, signal mask and
    /// timer slack from the thread that calls this, as they are now. For that the pool keeps one
    /// parked thread, `ctlpool-spawner`, which spawns the others.
    ///
    /// # Errors
    ///
    /// A setting is out of range or at odds with another, the workers cannot be pinned, or a thread
    /// failed to start.
    pub fn build(self) -> Result<ThreadPool, BuildError> {
        let prestart = self.prestart;
        let pool = ThreadPool::own(PoolHandle(self.assemble()?));
        let no_thread = |setting, error| {
            let remedy = "raise the process's limits";
            BuildError::caused_by(error, setting, "a thread could not be started", remedy)
        };
        pool.0.workers.start_spawner().map_err(|error| no_thread("build", error))?;
        #[cfg(feature = "metrics")]
        super::metrics::watch(&pool).map_err(|error| no_thread("metrics", error))?;
        if prestart {
            pool.prestart_core_threads().map_err(BuildError::no_thread)?;
            pool.wait_idle();
        }
        Ok(pool)
    }

    /// Checks the settings, and puts together a pool that has no threads yet.
    fn assemble(self) -> Result<Arc<Pool>, BuildError> {
        // The count of CPUs only guides the spinning, unless it decides the size.
        let size = self.core_threads.or(self.max_threads);
        let cpus =
            if size.is_some() { Cpus::of_this_thread_cached() } else { Cpus::of_this_thread() };
        let settings = Settings {
            growth: self.growth,
            expires_in: self.expires_in,
            stack_size: self.stack_size,
            cpus: self.placement.resolve(cpus)?,
            hooks: self.hooks.clone(),
        };
        let core_threads = size.unwrap_or(settings.cpus.default_threads());
        let config = Config {
            core_threads,
            max_threads: self.max_threads.unwrap_or(core_threads.clamp(1, MAX_THREADS)),
            keep_alive: self.keep_alive,
            retire_core_threads: self.retire_core_threads,
            queue: self.queue.clone(),
            when_full: self.when_full.clone(),
            idle: self.idle,
        };
        self.check()?;
        config.check(&settings)?;

        let (order, capacity) = (config.queue.order(), config.queue.finite_capacity());
        let cpus = settings.cpus.count();
        let room = self.entries_to_allocate(&config, order.lanes(cpus))?;
        let id = PoolId::unique();
        let name = self.name.unwrap_or_else(|| format!("pool-{}", id.number())).into();
        let observer = Observer::new(&name, self.observed);
        // Jobs get their submit context on the slower path, so that the fast one never asks.
        let queue = TaskQueue::new(order, cpus, room, observer.is_none());
        Ok(Arc::new_cyclic(|this| Pool {
            this: this.clone(),
            id,
            admission: Admission::new(config.max_threads, capacity, cpus, order),
            queue,
            workers: WorkerSet::new(&config),
            dead_tasks: DeadTasks::new(),
            next_trim: DueTime::new(),
            next_sweep: DueTime::new(),
            recycler: BoxRecycler::new(self.prestart),
            reporter: Reporter::new(name, self.on_panic, observer),
            config: LiveConfig::new(config),
            settings,
        }))
    }

    /// Under prestart: the tasks that the pool may hold, and the tombstones among them.
    fn entries_to_allocate(&self, config: &Config, lanes: usize) -> Result<usize, BuildError> {
        if !self.prestart {
            return Ok(0);
        }
        let queue = &config.queue;
        let capacity =
            if queue.is_unbounded() { Queue::default().capacity() } else { queue.capacity() };
        let most = MOST_PREALLOCATED / lanes;
        require(
            capacity <= most,
            "prestart",
            format_args!(
                "it would allocate a queue with a capacity of {capacity}; use at most {most}, or \
                 call prestart_core_threads on the pool instead"
            ),
        )?;
        Ok(config.max_threads + capacity + capacity.max(WORTH_COMPACTING))
    }

    fn check(&self) -> Result<(), BuildError> {
        require(
            self.max_threads.is_some() || self.core_threads.is_none_or(|core| core <= MAX_THREADS),
            "core_threads",
            format_args!("that is too many for one pool; use {MAX_THREADS} or fewer"),
        )?;
        require(
            self.name.as_ref().is_none_or(|name| !name.contains('\0')),
            "name",
            format_args!("a thread's name cannot hold a NUL character; remove it"),
        )?;
        require(
            self.stack_size.is_none_or(|bytes| STACK_SIZES.contains(&(bytes as u64))),
            "stack_size",
            format_args!("it is out of range; give it in bytes, from 16 KiB to 4 GiB"),
        )
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("core_threads", &self.core_threads)
            .field("max_threads", &self.max_threads)
            .field("queue", &self.queue)
            .field("when_full", &self.when_full)
            .finish_non_exhaustive()
    }
}

impl ThreadPool {
    /// The default settings, to adjust.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// A pool of `threads` workers and a queue of 8192. Submitters wait when it is full.
    ///
    /// # Errors
    ///
    /// `threads` is 0, or above 16,383.
    #[doc(alias = "newFixedThreadPool")]
    pub fn fixed(threads: usize) -> Result<Self, BuildError> {
        Builder::fixed(threads).build()
    }

    /// `fixed(1)`: tasks run one at a time, in order.
    ///
    /// The exception is a task that waits for a later one. That one then overtakes the queue. If
    /// the wait is an await or has a time limit, the task runs on a temporary thread, and goes on
    /// there even if the wait is given up.
    #[doc(alias = "newSingleThreadExecutor")]
    pub fn single() -> Result<Self, BuildError> {
        Builder::single().build()
    }

    /// A pool without a queue, that starts a worker whenever none is idle, up to 512, and retires
    /// them after 60 s. Submitters wait when it is full.
    #[doc(alias = "newCachedThreadPool")]
    pub fn cached() -> Result<Self, BuildError> {
        Builder::cached().build()
    }
}
