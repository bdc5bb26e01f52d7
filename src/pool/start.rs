//! Starting a worker. This may lock, allocate and fail; only a growing pool comes here.

use std::io;
use std::sync::Arc;

use super::config::Config;
use super::ctl::Snapshot;
use super::factory::{NewThread, Wrapper};
use super::roster::Member;
use super::shared::PoolHandle;
use super::worker;
use crate::observe::Event;
use crate::sync::thread;
use crate::task::{Host, Location, Offer};
use crate::unwind::catch;

pub(super) enum NotStarted {
    /// The control word changed, so the decision must be made again.
    Outrun,
    Failed(io::Error),
}

impl PoolHandle {
    /// Starts one idle worker, if the pool is open and below its core size. Returns whether it did.
    ///
    /// # Errors
    ///
    /// The thread could not be started.
    #[doc(alias = "prestartCoreThread")]
    pub fn prestart_core_thread(&self) -> io::Result<bool> {
        self.start_idle_worker(|ctl| ctl.workers() < ctl.core())
    }

    /// Starts idle workers up to the core size, and returns how many it started.
    ///
    /// # Errors
    ///
    /// A thread could not be started. Those before it keep running.
    #[doc(alias = "prestartAllCoreThreads")]
    pub fn prestart_core_threads(&self) -> io::Result<usize> {
        self.start_idle_workers(|ctl| ctl.workers() < ctl.core())
    }

    pub(super) fn start_idle_workers(
        &self,
        wanted: impl Fn(Snapshot) -> bool,
    ) -> io::Result<usize> {
        // Bounded, since threads that may retire can leave as fast as they come.
        let most = self.0.ctl.load().max();
        let mut started = 0;
        while started < most && self.start_idle_worker(&wanted)? {
            started += 1;
        }
        Ok(started)
    }

    fn start_idle_worker(&self, wanted: impl Fn(Snapshot) -> bool) -> io::Result<bool> {
        loop {
            let ctl = self.0.ctl.load();
            if ctl.is_shut_down() || !wanted(ctl) {
                return Ok(false);
            }
            match self.start_worker(ctl, None) {
                Ok(()) => return Ok(true),
                Err(NotStarted::Outrun) => {}
                Err(NotStarted::Failed(error)) => return Err(error),
            }
        }
    }

    /// Adds a worker, if the control word is still `seen`. Only success takes `first_task`.
    #[cold]
    pub(super) fn start_worker(
        &self,
        seen: Snapshot,
        mut first_task: Option<&mut Offer>,
    ) -> Result<(), NotStarted> {
        let pool = &*self.0;
        if !pool.ctl.begin_start(seen) {
            return Err(NotStarted::Outrun);
        }
        if seen.workers() == pool.config.read(Config::idling).lasting_workers(seen.core()) {
            // Keep-alive applies from now on, also to workers that sleep without a time limit.
            pool.waiters.task.wake_all();
        }

        let member = pool.roster.enrol();
        let mut launched = false;
        let answer = self.call_factory(member.number, &mut |builder, wrapper| {
            self.launch(&member, builder, wrapper, first_task.take()).inspect(|()| launched = true)
        });
        if launched {
            return Ok(());
        }

        pool.ctl.end_start(false);
        pool.dismiss(&member);
        pool.waiters.ctl.wake_all();
        let unexplained = || io::Error::other("the thread factory did not start the thread");
        let error = answer.err().unwrap_or_else(unexplained);
        self.emit(Event::NoThread(&error));
        Err(NotStarted::Failed(error))
    }

    fn call_factory(
        &self,
        number: u64,
        launch: &mut dyn FnMut(thread::Builder, Wrapper) -> io::Result<()>,
    ) -> io::Result<()> {
        let settings = &self.0.settings;
        let builder = thread::Builder::new().name(format!("{}-{number}", settings.name));
        let mut thread = NewThread { number, builder, launch };
        if let Some(bytes) = settings.stack_size {
            thread = thread.stack_size(bytes);
        }
        let factory = || match &settings.hooks.thread_factory {
            Some(factory) => factory(thread),
            None => thread.spawn(),
        };
        settings.id.call_back(|| {
            catch(factory).unwrap_or_else(|payload| {
                self.0.report(self.0.caught(payload));
                Err(io::Error::other("the thread factory panicked"))
            })
        })
    }

    fn launch(
        &self,
        member: &Arc<Member>,
        builder: thread::Builder,
        wrapper: Wrapper,
        first_task: Option<&mut Offer>,
    ) -> io::Result<()> {
        let pool = &*self.0;
        let (handle, new_member) = (self.clone(), member.clone());
        // The new thread waits for this lock. So it gets its task only if it exists, and cannot
        // leave the count before it is on it.
        let mut launch = member.launch();
        launch.thread = Some(builder.spawn(move || worker::main(&handle, &new_member, wrapper))?);
        if let Some(offer) = first_task {
            launch.first_task = Some(offer.take());
            offer.location = Some(Location::Unlisted);
        }
        pool.roster.note_size(pool.ctl.end_start(true));
        drop(launch);
        pool.waiters.ctl.wake_all();
        Ok(())
    }
}
