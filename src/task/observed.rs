//! A job in a pool that has metrics or tracing.

use super::{Job, RawTask};
use crate::observe::SubmitContext;

pub(crate) struct Observed<J> {
    pub(crate) job: J,
    pub(crate) stamp: SubmitContext,
}

impl<J: Job> Observed<J> {
    /// Wraps the job only if there is a stamp.
    pub(crate) fn erase(job: J, stamp: Option<SubmitContext>) -> RawTask {
        match stamp {
            Some(stamp) => RawTask::new(Self { job, stamp }),
            None => RawTask::new(job),
        }
    }

    pub(crate) fn into_job(self) -> J {
        self.job
    }
}

impl<J: Job> Job for Observed<J> {
    type Output = J::Output;

    fn run(self) -> J::Output {
        self.stamp.around(|| self.job.run())
    }
}
