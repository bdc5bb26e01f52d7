//! The builder, which checks the settings of a layer and starts it.

use std::fmt;
use std::time::Duration;

use super::backoff::ExponentialBackoff;
use super::codec::{LARGEST_JOB, Storable};
use super::owner::Overflow;
use super::state::{Attempt, BufferSize, HandlerResult, Layer, LayerSettings};
use super::store::Store;
use crate::pool::{BuildError, PoolHandle, require};

/// The cap on any back-off. RabbitMQ 3 does not accept a message expiry beyond 49 days.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The settings of an [`Overflow`], from [`PoolHandle::overflow_to`].
#[must_use = "settings do nothing until the layer is started"]
pub struct OverflowBuilder {
    pool: PoolHandle,
    store: Box<dyn Store>,
    settings: LayerSettings,
}

impl PoolHandle {
    /// Returns a builder for a [layer](crate::overflow) whose jobs go to `store` when this pool is
    /// full.
    pub fn overflow_to(&self, store: impl Store) -> OverflowBuilder {
        let settings = LayerSettings {
            attempts: 8,
            backoff: ExponentialBackoff {
                first: Duration::from_secs(1),
                longest: Duration::from_secs(60),
            },
            buffer: BufferSize { jobs: 16_384, bytes: 64 << 20 },
            max_job_bytes: 1 << 20,
            send_timeout: Duration::from_secs(10),
            store_first: false,
        };
        OverflowBuilder { pool: self.clone(), store: Box::new(store), settings }
    }
}

impl OverflowBuilder {
    /// How many times a job is tried before it becomes a dead letter. Default: 8.
    pub fn attempts(mut self, count: u32) -> Self {
        self.settings.attempts = count;
        self
    }

    /// The wait after a job's first failure, which doubles with each further one, up to `longest`
    /// and never past 30 days. Default: from a second to a minute.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.backoff = ExponentialBackoff { first, longest: longest.min(LONGEST_BACKOFF) };
        self
    }

    /// Limits the buffer in which jobs wait until the store has confirmed them. It is full once it
    /// holds this many `jobs`, or this many `bytes` of JSON. Default: 16,384 jobs and 64 MiB.
    pub fn buffer(mut self, jobs: usize, bytes: usize) -> Self {
        self.settings.buffer = BufferSize { jobs, bytes };
        self
    }

    /// The longest JSON that a send will store. Default: 1 MiB; at most 16 MiB.
    ///
    /// A job that finds room in the pool is not encoded, so this limit does not apply to it.
    pub fn max_job_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_job_bytes = bytes;
        self
    }

    /// How long [`send`](super::OverflowHandle::send) waits for the store. Default: 10 seconds.
    pub fn send_timeout(mut self, limit: Duration) -> Self {
        self.settings.send_timeout = limit;
        self
    }

    /// Whether to store every job, even when the pool has room, so that a crash loses none.
    /// Default: false.
    pub fn store_first(mut self, enabled: bool) -> Self {
        self.settings.store_first = enabled;
        self
    }

    /// Starts the layer. Jobs that are in the store already begin to run.
    ///
    /// `handler` runs each job on a worker of the pool. If it holds a handle to its own layer, that
    /// is a reference cycle, and neither is ever freed.
    ///
    /// # Errors
    ///
    /// If a setting cannot work, or the layer's two threads cannot be started.
    pub fn start<J: Storable>(
        self,
        handler: impl Fn(&J, Attempt) -> HandlerResult + Send + Sync + 'static,
    ) -> Result<Overflow<J>, BuildError> {
        let LayerSettings { attempts, backoff, buffer, max_job_bytes, .. } = self.settings;
        require(attempts > 0, "attempts", format_args!("a job needs an attempt; use 1 or more"))?;
        require(
            backoff.first.min(LONGEST_BACKOFF) <= backoff.longest,
            "backoff",
            format_args!("the first wait is above the longest; lower it, or raise the longest"),
        )?;
        require(
            buffer.jobs > 0 && buffer.bytes > 0,
            "buffer",
            format_args!("no job could be stored; allow 1 or more of both jobs and bytes"),
        )?;
        require(
            (1..=LARGEST_JOB).contains(&max_job_bytes),
            "max_job_bytes",
            format_args!("{max_job_bytes} is out of range; use 1 to {LARGEST_JOB}"),
        )?;
        let observer = self.pool.layer_api().reporter().observer().cloned();
        let layer = Layer::new(self.settings, self.store, Box::new(handler), observer);
        Overflow::start(layer, self.pool).map_err(|error| {
            BuildError::caused_by(
                error,
                "start",
                "a thread could not be started",
                "raise the process's limits",
            )
        })
    }
}

impl fmt::Debug for OverflowBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OverflowBuilder")
            .field("pool", &self.pool.name())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
