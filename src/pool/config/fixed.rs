//! The settings that are fixed for a pool's life.

use std::sync::Arc;
use std::time::Duration;

use super::choices::Growth;
use super::factory::Factory;
use super::placement::PoolCpus;
use crate::task::Panic;
use crate::unwind::QuietDrop;

/// Plain values, which never change. The `Builder` methods of the same names explain them.
pub(crate) struct Settings {
    pub(crate) growth: Growth,
    pub(crate) expires_in: Option<Duration>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) cpus: PoolCpus,
    pub(crate) hooks: Hooks,
}

type Hook<F> = Option<QuietDrop<Arc<F>>>;
type AfterTask = dyn Fn(Option<&Panic>) + Send + Sync;

/// The user code that a pool calls. `on_panic` is kept by the pool's `Reporter`.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) thread_factory: Hook<Factory>,
    pub(crate) on_thread_start: Hook<dyn Fn(usize) + Send + Sync>,
    pub(crate) on_thread_stop: Hook<dyn Fn(usize) + Send + Sync>,
    pub(crate) before_task: Hook<dyn Fn() + Send + Sync>,
    pub(crate) after_task: Hook<AfterTask>,
    pub(crate) on_terminated: Hook<dyn Fn() + Send + Sync>,
}

impl Hooks {
    pub(crate) fn factory(&self) -> Option<&Factory> {
        self.thread_factory.as_deref().map(|factory| &**factory)
    }
}
