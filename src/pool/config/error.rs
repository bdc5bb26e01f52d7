//! Settings that cannot work.

use std::error::Error;
use std::{fmt, io};

/// Why a pool could not be built. The message names the setting and the remedy.
///
/// ```
/// let error = ctlpool::ThreadPool::builder().core_threads(8).max_threads(2).build().unwrap_err();
/// assert_eq!(error.setting(), "core_threads");
/// assert_eq!(
///     error.to_string(),
///     "core_threads: 8 is above max_threads (2); lower it, or raise max_threads",
/// );
/// ```
#[derive(Debug)]
pub struct BuildError {
    setting: &'static str,
    advice: String,
    source: Option<io::Error>,
}

impl BuildError {
    pub(crate) fn no_thread(source: io::Error) -> Self {
        let remedy = "lower core_threads or stack_size, or raise the process's limits";
        Self::caused_by(source, "prestart", "a thread could not be started", remedy)
    }

    pub(crate) fn caused_by(
        source: io::Error,
        setting: &'static str,
        what: &str,
        remedy: &str,
    ) -> Self {
        Self { setting, advice: format!("{what} ({source}); {remedy}"), source: Some(source) }
    }

    /// The [`Builder`](crate::Builder) method whose value was refused.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

pub(crate) fn require(
    holds: bool,
    setting: &'static str,
    advice: fmt::Arguments<'_>,
) -> Result<(), BuildError> {
    if holds {
        Ok(())
    } else {
        Err(BuildError { setting, advice: advice.to_string(), source: None })
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.setting, self.advice)
    }
}

impl Error for BuildError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_ref().map(|source| source as _)
    }
}
