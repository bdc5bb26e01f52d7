//! The choices that all scenes share.

use crate::machine::{MS, NS, Settings, Stalls, Time};
use crate::pool::{Builder, Idle, PoolHandle, Queue, WhenFull};

/// A name, and the constructor that takes a capacity.
pub(crate) type QueueKind = (&'static str, fn(usize) -> Queue);

/// The queues that keep each submitter's order. `--NAME` chooses one, `table` and `scaling` have a
/// column for each, and the tests run on all.
pub(crate) const QUEUES: &[QueueKind] = &[("default", Queue::bounded)];

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) machine: Settings,
    /// Without it, each thread has a core.
    pub(super) cores: Option<usize>,
    pub(super) queue: QueueKind,
    pub(super) capacity: usize,
    pub(super) idle: Idle,
    pub(super) rejects: bool,
    pub(super) profiles: bool,
    /// How long `load` measures. It warms up for as long.
    pub(super) window: Time,
}

impl Options {
    /// Returns the options, and the other words.
    pub(super) fn parse(
        mut words: impl Iterator<Item = String>,
    ) -> Result<(Self, Vec<String>), String> {
        let mut others = Vec::new();
        let mut options = Self {
            machine: Settings::default(),
            cores: None,
            queue: QUEUES[0],
            capacity: Queue::default().capacity(),
            idle: Idle::default(),
            rejects: false,
            profiles: false,
            window: 2 * MS,
        };
        while let Some(word) = words.next() {
            let Some(name) = word.strip_prefix("--") else {
                others.push(word);
                continue;
            };
            let mut value = || number(&words.next().ok_or(format!("{word} needs a number"))?);
            match name {
                "transfer" => options.machine.transfer = value()? * NS,
                "seed" => options.machine.seed = value()?,
                "stalls" => options.machine.stalls = Some(Stalls { every: value()?, longest: MS }),
                "cores" => options.cores = Some(value()? as usize),
                "capacity" => options.capacity = value()? as usize,
                "window" => options.window = value()? * MS,
                "park" => options.idle = Idle::Park,
                "spin" => options.idle = Idle::Spin,
                "reject" => options.rejects = true,
                "hot" => options.profiles = true,
                _ => {
                    let queue = QUEUES.iter().find(|queue| queue.0 == name);
                    options.queue = *queue.ok_or(format!("{word} is no option and no queue"))?;
                }
            }
        }
        Ok((options, others))
    }

    pub(super) fn machine_for(&self, threads: usize) -> Settings {
        Settings { cores: self.cores.unwrap_or(threads), ..self.machine }
    }

    /// A pool that is never shut down.
    pub(super) fn open_pool(&self, workers: usize) -> PoolHandle {
        let policy = if self.rejects { WhenFull::Reject } else { WhenFull::Wait };
        let builder = Builder::fixed(workers).queue(self.queue.1(self.capacity)).idle(self.idle);
        builder.when_full(policy).prestart(true).build().unwrap().detach()
    }

    /// The start of a line of output.
    pub(super) fn label(&self, threads: usize) -> String {
        let Settings { cores, transfer, seed, .. } = self.machine_for(threads);
        let (transfer, queue) = (transfer / NS, self.queue.0);
        format!("simulated ({cores} cores, {transfer} ns, seed {seed}, {queue} queue)")
    }
}

pub(super) fn number(word: &str) -> Result<u64, String> {
    word.parse().map_err(|_| format!("{word} is not a number"))
}
