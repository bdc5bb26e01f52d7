//! Which CPUs a pool's threads run on.

use super::error::{BuildError, require};
use crate::cpu::Cpus;
use crate::wait::Spinner;

/// What the user asked for.
#[derive(Clone, Default)]
pub(crate) enum Placement {
    /// The CPUs of the thread that builds the pool.
    #[default]
    Inherited,
    Together(Vec<usize>),
    OneEach(Vec<usize>),
}

/// A placement that the OS has agreed to.
pub(crate) struct PoolCpus {
    /// Workers take these in turn, by their index. It is empty if they are not pinned.
    workers: Vec<Cpus>,
    /// The CPUs of the builder and of the workers together.
    count: usize,
    default_threads: usize,
    max_threads: Option<usize>,
}

impl Placement {
    /// `builder` holds the CPUs of the thread that builds the pool.
    pub(crate) fn resolve(&self, builder: Cpus) -> Result<PoolCpus, BuildError> {
        let (workers, pinned) = match self {
            Self::Inherited => (Vec::new(), &[][..]),
            Self::Together(list) => (pin("pin_to", list, list.len())?, &list[..]),
            Self::OneEach(list) => (pin("pin_each_to", list, 1)?, &list[..]),
        };
        Ok(PoolCpus {
            workers,
            count: builder.count_with(pinned),
            default_threads: if pinned.is_empty() { builder.count() } else { pinned.len() },
            max_threads: matches!(self, Self::OneEach(_)).then_some(pinned.len()),
        })
    }
}

/// Splits `list` into sets of `each` CPUs.
fn pin(setting: &'static str, list: &[usize], each: usize) -> Result<Vec<Cpus>, BuildError> {
    require(!list.is_empty(), setting, format_args!("it names no CPU; give at least one"))?;
    let repeated = (1..list.len()).find(|&index| list[..index].contains(&list[index]));
    require(repeated.is_none(), setting, format_args!("it names a CPU twice; give each once"))?;
    let remedy = match cfg!(target_os = "linux") {
        true => "name only CPUs that this process may use",
        false => "leave it out on this system",
    };
    let blame = |error| BuildError::caused_by(error, setting, "workers cannot be pinned", remedy);
    list.chunks(each).map(|cpus| Cpus::exactly(cpus).map_err(blame)).collect()
}

impl PoolCpus {
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn spinner(&self) -> Spinner {
        Spinner::for_cpus(self.count)
    }

    /// The size of a pool that was given none.
    pub(crate) fn default_threads(&self) -> usize {
        self.default_threads
    }

    /// There is a limit only if each worker has a CPU of its own.
    pub(super) fn max_threads(&self) -> Option<usize> {
        self.max_threads
    }

    /// Pins the current thread like the worker with this index. An unpinned pool does nothing.
    pub(crate) fn pin_this_thread(&self, index: usize) {
        if let Some(turn) = index.checked_rem(self.workers.len()) {
            self.workers[turn].pin_this_thread();
        }
    }
}
