//! Which CPUs the workers run on.

use super::build_error::{BuildError, require};
use crate::cpu::Cpus;

#[derive(Clone, Default)]
pub(super) enum Placement {
    /// Those of the thread that builds the pool.
    #[default]
    Inherited,
    Together(Vec<usize>),
    OneEach(Vec<usize>),
}

impl Placement {
    pub(super) fn listed(&self) -> &[usize] {
        match self {
            Self::Inherited => &[],
            Self::Together(list) | Self::OneEach(list) => list,
        }
    }

    pub(super) fn most_threads(&self) -> Option<usize> {
        matches!(self, Self::OneEach(_)).then(|| self.listed().len())
    }

    /// The CPUs for each worker in turn.
    pub(super) fn resolve(&self, inherited: &Cpus) -> Result<Vec<Cpus>, BuildError> {
        let (setting, list, each) = match self {
            Self::Inherited => return Ok(vec![*inherited]),
            Self::Together(list) => ("pin_to", list, list.len()),
            Self::OneEach(list) => ("pin_each_to", list, 1),
        };
        require(!list.is_empty(), setting, format_args!("it names no CPU; give at least one"))?;
        let repeated = (1..list.len()).find(|&index| list[..index].contains(&list[index]));
        require(repeated.is_none(), setting, format_args!("it names a CPU twice; give each once"))?;
        let remedy = match cfg!(target_os = "linux") {
            true => "name only CPUs that this process may use",
            false => "leave it out on this system",
        };
        let blame =
            |error| BuildError::caused_by(error, setting, "workers cannot be pinned", remedy);
        list.chunks(each).map(|cpus| Cpus::exactly(cpus).map_err(blame)).collect()
    }
}
