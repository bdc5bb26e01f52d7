//! What the pool asks of the processor and of the OS scheduler.

use std::io;
use std::num::NonZero;

pub(crate) use crate::sync::prefetch_for_write;
use crate::sync::thread;

#[cfg(target_os = "linux")]
crate::sync::thread_local! {
    static LAST_READ: std::cell::Cell<Option<Cpus>> = const { std::cell::Cell::new(None) };
}

/// The CPUs that a thread may run on.
#[derive(Clone, Copy)]
pub(crate) struct Cpus {
    count: usize,
    #[cfg(target_os = "linux")]
    mask: Option<rustix::thread::CpuSet>,
}

impl Cpus {
    pub(crate) fn of_this_thread() -> Self {
        let cpus = Self {
            count: thread::available_parallelism().map_or(1, NonZero::get),
            #[cfg(target_os = "linux")]
            mask: rustix::thread::sched_getaffinity(None).ok(),
        };
        #[cfg(target_os = "linux")]
        LAST_READ.with(|last| last.set(Some(cpus)));
        cpus
    }

    /// Like `of_this_thread`, but reuses this thread's last answer if its mask is the same. That
    /// may miss a new cgroup limit, but to read the limit costs as much as to start a thread.
    pub(crate) fn of_this_thread_cached() -> Self {
        #[cfg(target_os = "linux")]
        if let Some(last) = LAST_READ.with(std::cell::Cell::get)
            && last.mask == rustix::thread::sched_getaffinity(None).ok()
        {
            return last;
        }
        Self::of_this_thread()
    }

    /// Fails unless every CPU is available. Linux silently leaves out those that are not, so the
    /// mask is tried out on a temporary thread.
    #[cfg(target_os = "linux")]
    pub(crate) fn exactly(list: &[usize]) -> io::Result<Self> {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

        let mut mask = CpuSet::new();
        list.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| mask.set(cpu));
        let try_out = move || sched_setaffinity(None, &mask).and_then(|()| sched_getaffinity(None));
        let granted = std::thread::Builder::new().spawn(try_out)?.join().ok().and_then(Result::ok);
        let is_granted =
            |cpu: usize| cpu < CpuSet::MAX_CPU && granted.is_some_and(|set| set.is_set(cpu));
        match list.iter().find(|&&cpu| !is_granted(cpu)) {
            Some(cpu) => Err(io::Error::other(format!("CPU {cpu} is not available"))),
            None => Ok(Self { count: list.len(), mask: Some(mask) }),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn exactly(_list: &[usize]) -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux is supported"))
    }

    /// How many CPUs these and `others` are together.
    pub(crate) fn count_with(&self, others: &[usize]) -> usize {
        #[cfg(target_os = "linux")]
        let others = Vec::from_iter(
            others.iter().filter(|&&cpu| self.mask.is_none_or(|own| !own.is_set(cpu))),
        );
        self.count + others.len()
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn pin_this_thread(&self) {
        #[cfg(target_os = "linux")]
        if let Some(mask) = &self.mask {
            // Refused only if all of these CPUs have been taken away; the inherited ones remain.
            let _ = rustix::thread::sched_setaffinity(None, mask);
        }
    }
}

/// Asks that this thread's timed sleeps end on time. By default Linux may add 50 µs to each.
pub(crate) fn minimize_timer_slack() {
    #[cfg(all(target_os = "linux", not(miri)))]
    // A refusal costs only precision.
    let _ = rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
}
