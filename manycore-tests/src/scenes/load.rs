//! Throughput, while submitters offer tasks as fast as they can.

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use super::options::Options;
use crate::machine::{self, NS, Profile, Time, US};
use crate::sync::thread;

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) submitters: usize,
    pub(super) workers: usize,
    pub(super) task: Time,
}

#[derive(Default)]
pub(super) struct Throughput {
    window: Range<Time>,
    /// Those that ended within the window.
    tasks: u64,
    transfers: Range<u64>,
    profile: Option<Profile>,
}

impl Load {
    pub(super) fn run(self, options: Options) -> Throughput {
        machine::run(options.machine_for(self.submitters + self.workers), move || {
            let pool = options.open_pool(self.workers);
            let start = machine::now() + options.window;
            let end = start + options.window;
            let tally = Throughput { window: start..end, ..Throughput::default() };
            let tally = &*Box::leak(Box::new(Mutex::new(tally)));
            let (length, profiles) = (self.task, options.profiles);
            let task = move || {
                machine::work(length);
                tally.lock().unwrap().count_task(profiles);
            };
            for pool in vec![pool; self.submitters] {
                thread::spawn(move || {
                    while machine::now() < end {
                        // A submitter that is refused tries again at once.
                        _ = pool.execute(task);
                    }
                });
            }
            thread::sleep(Duration::from_nanos(end.saturating_sub(machine::now()) / NS));
            let mut tally = std::mem::take(&mut *tally.lock().unwrap());
            tally.profile = tally.profile.or_else(machine::take_profile);
            tally
        })
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}, tasks of {} ns", self.submitters, self.workers, self.task / NS)
    }
}

impl Throughput {
    pub(super) fn millions_a_second(&self) -> f64 {
        (self.tasks * US) as f64 / (self.window.end - self.window.start) as f64
    }

    fn count_task(&mut self, profiles: bool) {
        if self.window.contains(&machine::now()) {
            if self.tasks == 0 {
                self.transfers.start = machine::transfers();
                profiles.then(machine::start_profile);
            }
            self.tasks += 1;
            self.transfers.end = machine::transfers();
        } else if machine::now() >= self.window.end && self.profile.is_none() {
            self.profile = machine::take_profile();
        }
    }
}

impl fmt::Display for Throughput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transfers = (self.transfers.end - self.transfers.start) as f64 / self.tasks as f64;
        write!(f, "{:.1} M tasks/s, {transfers:.1} transfers a task", self.millions_a_second())?;
        self.profile.iter().try_for_each(|profile| write!(f, "\n{}", profile.report(self.tasks)))
    }
}
