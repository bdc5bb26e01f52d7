//! A job in a pool that has metrics or tracing.

use super::Job;
use crate::observe::SubmitContext;

pub(crate) struct Observed<J> {
    pub(crate) job: J,
    pub(crate) context: SubmitContext,
}

impl<J: Job> Observed<J> {
    pub(crate) fn into_job(self) -> J {
        self.job
    }
}

impl<J: Job> Job for Observed<J> {
    type Output = J::Output;

    fn run(self) -> J::Output {
        self.context.around(|| self.job.run())
    }
}
