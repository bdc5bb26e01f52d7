//! The parked thread that spawns all of a pool's other threads.
//!
//! A new thread inherits its priority, scheduling policy, CPUs, signal mask and timer slack from
//! the thread that spawns it, and some of those cannot be changed back without privileges. So no
//! submitter spawns a thread itself. The spawner does, and it has inherited from the pool's
//! builder.
//!
//! It also serves as the pool's alarm clock. It never runs user code, so it is always available.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::{io, mem};

use crate::sync::thread::{self, JoinHandle};
use crate::sync::{IS_MODEL, Mutex, lock};
use crate::unwind::catch;
use crate::wait::{Deadline, Moment, WakerCell};

type Call = Box<dyn FnOnce() + Send>;

/// Names a call that has not been made yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallId(Moment, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    NotStarted,
    Open,
    Stopped,
}

struct Calls {
    by_time: BTreeMap<CallId, Call>,
    last_number: u64,
    phase: Phase,
    /// When the thread will look at `by_time` without being woken.
    next_look: Moment,
}

struct Inbox {
    calls: Mutex<Calls>,
    thread: WakerCell,
}

pub(crate) struct Spawner {
    inbox: Arc<Inbox>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Spawner {
    pub(crate) fn new() -> Self {
        let (by_time, phase) = (BTreeMap::new(), Phase::NotStarted);
        let calls = Mutex::new(Calls { by_time, last_number: 0, phase, next_look: Moment::NEVER });
        Self {
            inbox: Arc::new(Inbox { calls, thread: WakerCell::new() }),
            thread: Mutex::new(None),
        }
    }

    /// Starts the thread, unless that has been done. It inherits from the current one.
    pub(crate) fn start(&self) -> io::Result<()> {
        let mut calls = lock(&self.inbox.calls);
        if calls.phase == Phase::NotStarted {
            let (inbox, builder) = (self.inbox.clone(), thread::Builder::new());
            let thread = builder.name("ctlpool-spawner".into()).spawn(move || inbox.serve())?;
            *lock(&self.thread) = Some(thread);
            calls.phase = Phase::Open;
        }
        Ok(())
    }

    /// Like `builder.spawn(body)`, but on the spawner. If that is not running, it spawns here.
    pub(crate) fn spawn(
        &self,
        builder: thread::Builder,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        // A failed spawn drops its closure. The body may hold user code, so it is dropped here.
        let body = Arc::new(Mutex::new(Some(body)));
        let reply = Arc::new((Mutex::new(None), WakerCell::new()));
        let (threads_body, spawners_reply) = (body.clone(), reply.clone());
        let call = move || {
            let run_body = move || {
                let body = lock(&threads_body).take();
                body.expect("the body stays until its thread has started")();
            };
            // std panics at a name with a NUL in it.
            let spawned = catch(|| builder.spawn(run_body));
            *lock(&spawners_reply.0) = Some(spawned);
            spawners_reply.1.wake();
        };
        if let Err(call) = self.inbox.post(Moment::now(), Box::new(call)) {
            call();
        }
        reply.1.block_until(Deadline::Never, || lock(&reply.0).is_some());
        let spawned = lock(&reply.0).take().expect("the wait has seen it");
        spawned.unwrap_or_else(|payload| resume_unwind(payload))
    }

    /// Makes `call` on the spawner at `time`, unless that has stopped by then. The call must not
    /// block, unwind or run user code.
    pub(crate) fn call_at(
        &self,
        time: Moment,
        call: impl FnOnce() + Send + 'static,
    ) -> Option<CallId> {
        if IS_MODEL {
            // A model can afford few threads, so it has a spawner only from here on.
            self.start().ok()?;
        }
        self.inbox.post(time, Box::new(call)).ok()
    }

    pub(crate) fn cancel(&self, id: CallId) {
        let _dropped_after_the_lock = lock(&self.inbox.calls).by_time.remove(&id);
    }

    /// Lets the thread end, once it has made the calls that are due.
    pub(crate) fn stop(&self) {
        if mem::replace(&mut lock(&self.inbox.calls).phase, Phase::Stopped) == Phase::Open {
            self.inbox.thread.wake();
        }
    }

    /// Must follow `stop`.
    pub(crate) fn join(&self) {
        // Under the lock, so that a second caller waits for the join too.
        let mut thread = lock(&self.thread);
        drop(thread.take().map(JoinHandle::join));
    }
}

impl Drop for Spawner {
    fn drop(&mut self) {
        // A detached pool that has no workers is dropped without having terminated.
        self.stop();
    }
}

impl Inbox {
    fn post(&self, time: Moment, call: Call) -> Result<CallId, Call> {
        let mut calls = lock(&self.calls);
        if calls.phase != Phase::Open {
            return Err(call);
        }
        calls.last_number += 1;
        let id = CallId(time, calls.last_number);
        calls.by_time.insert(id, call);
        if time < calls.next_look {
            calls.next_look = time;
            drop(calls);
            self.thread.wake();
        }
        Ok(id)
    }

    fn serve(&self) {
        loop {
            let mut calls = lock(&self.calls);
            let next_look = calls.by_time.keys().next().map_or(Moment::NEVER, |first| first.0);
            if next_look.has_come() {
                let (_, call) = calls.by_time.pop_first().expect("`NEVER` does not come");
                drop(calls);
                call();
            } else if calls.phase == Phase::Stopped {
                let never_made = mem::take(&mut calls.by_time);
                drop(calls);
                return drop(never_made);
            } else {
                calls.next_look = next_look;
                drop(calls);
                self.thread.block_until(next_look.deadline(), || {
                    let calls = lock(&self.calls);
                    calls.next_look < next_look || calls.phase == Phase::Stopped
                });
            }
        }
    }
}
