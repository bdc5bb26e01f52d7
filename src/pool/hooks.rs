//! The user code that a pool calls.

use std::sync::Arc;

use super::factory::Factory;
use crate::task::Panic;

type Hook<F> = Option<Arc<F>>;
type AfterTask = dyn Fn(Option<&Panic>) + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Hooks {
    pub(super) thread_factory: Hook<Factory>,
    pub(super) on_thread_start: Hook<dyn Fn(usize) + Send + Sync>,
    pub(super) on_thread_stop: Hook<dyn Fn(usize) + Send + Sync>,
    pub(super) before_task: Hook<dyn Fn() + Send + Sync>,
    pub(super) after_task: Hook<AfterTask>,
    pub(super) on_panic: Hook<dyn Fn(Panic) + Send + Sync>,
    pub(super) on_terminated: Hook<dyn Fn() + Send + Sync>,
}
