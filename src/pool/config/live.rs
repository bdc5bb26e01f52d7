//! The present [`Config`] of a running pool.

use std::borrow::Cow;
use std::mem::discriminant;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::error::{BuildError, require};
use super::fixed::Settings;
use super::values::{Config, IdleConfig};
use super::versioned::Versioned;
use super::when_full::WhenFull;
use crate::sync::{Mutex, Setting, lock};

/// The policies that carry no value.
static PLAIN_POLICIES: [WhenFull; 5] = [
    WhenFull::Reject,
    WhenFull::CallerRuns,
    WhenFull::Discard,
    WhenFull::DiscardOldest,
    WhenFull::Wait,
];

/// The index of `policy` in `PLAIN_POLICIES`, or one past the end.
fn index_of(policy: &WhenFull) -> u64 {
    let is_other = |plain: &&WhenFull| discriminant(*plain) != discriminant(policy);
    PLAIN_POLICIES.iter().take_while(is_other).count() as u64
}

pub(crate) struct LiveConfig {
    config: CachePadded<Versioned<Config>>,
    /// `index_of` the policy. It lets a submitter to a full pool learn that with one load.
    policy: Setting,
    writer: Mutex<()>,
}

impl LiveConfig {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            policy: Setting::new(index_of(&config.when_full)),
            config: Versioned::new(config).into(),
            writer: Mutex::new(()),
        }
    }

    pub(crate) fn get(&self) -> Config {
        self.config.read(Config::clone)
    }

    pub(crate) fn idle(&self) -> IdleConfig {
        self.config.read(Config::idle_config)
    }

    #[inline]
    pub(crate) fn when_full(&self) -> Cow<'static, WhenFull> {
        match PLAIN_POLICIES.get(self.policy.load(Relaxed) as usize) {
            Some(plain) => Cow::Borrowed(plain),
            None => Cow::Owned(self.config.read(|config| config.when_full.clone())),
        }
    }

    /// Changes with each `update`. What is read after this is at least as new.
    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.config.version()
    }

    /// Lets `change` edit a copy of the config, checks the result, and publishes it. `apply` sees
    /// it first, under the writers' lock.
    ///
    /// Returns both copies of the old config. To drop them may run a custom policy's destructor.
    pub(crate) fn update(
        &self,
        settings: &Settings,
        mut change: impl FnMut(&mut Config),
        apply: impl FnOnce(&Config),
    ) -> Result<[Config; 2], BuildError> {
        loop {
            // `change` is user code, and may call the pool, so it runs outside the lock.
            let version = self.version();
            let mut config = self.get();
            let order = config.queue.order();
            change(&mut config);
            config.check(settings)?;
            require(
                config.queue.order() == order,
                "queue",
                format_args!("a queue keeps its order and its levels; change only its capacity"),
            )?;

            let _writer = lock(&self.writer);
            if self.version() == version {
                apply(&config);
                self.policy.store(index_of(&config.when_full), Relaxed);
                return Ok(self.config.replace(config));
            }
        }
    }
}
