//! Answers the questions that admission has about the rest of the pool.

use std::time::Duration;

use super::admission::{Admission, PoolView};
use super::shared::Pool;
use super::worker_set::Alarm;
use crate::sync::IS_MODEL;
use crate::wait::{Moment, Spinner};

impl PoolView for Pool {
    #[inline(always)]
    fn is_shut_down(&self) -> bool {
        self.workers.ctl().is_shut_down()
    }

    #[inline]
    fn has_had_deadlines(&self) -> bool {
        self.dead_tasks.has_had_deadlines()
    }

    fn remove_expired(&self) -> bool {
        self.dead_tasks.sweep(self.parts())
    }

    fn plan_sweep(&self) {
        Pool::plan_sweep(self);
    }

    fn spinner(&self) -> Spinner {
        self.settings.cpus.spinner()
    }

    fn call_after(&self, delay: Duration, call: fn(&Self, &Admission)) -> bool {
        let call = move |pool: &Self| call(pool, &pool.admission);
        // A model can afford few threads, and its long time-outs never come.
        !IS_MODEL && self.call_at(Moment::after(delay), call).map(Alarm::detach).is_some()
    }
}
