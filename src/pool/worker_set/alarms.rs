//! A thread that makes calls at set times, and is parked in between.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use crate::sync::thread::JoinHandle;
use crate::sync::{Mutex, MutexGuard, lock};
use crate::wait::{Moment, WakerCell};

/// How long the thread keeps its timer once the last alarm has been cancelled. To clear it at once
/// would cost two wake-ups for each alarm of a series.
const LINGER: Duration = Duration::from_millis(100);

type Call = Box<dyn FnOnce() + Send>;

/// A call's time, and a serial number.
type CallId = (Moment, u64);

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

/// A call that has been set. To drop this cancels the call, unless it has begun.
#[must_use]
pub(crate) struct Alarm {
    /// `None` once it is detached.
    inbox: Option<Arc<Inbox>>,
    id: CallId,
}

impl Alarm {
    /// Lets the call be made without this guard.
    pub(crate) fn detach(mut self) {
        self.inbox = None;
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(inbox) = &self.inbox {
            inbox.cancel(self.id);
        }
    }
}

pub(crate) struct AlarmThread {
    inbox: Arc<Inbox>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl AlarmThread {
    pub(crate) fn new() -> Self {
        let (by_time, phase) = (BTreeMap::new(), Phase::NotStarted);
        let calls = Mutex::new(Calls { by_time, last_number: 0, phase, next_look: Moment::NEVER });
        Self {
            inbox: Arc::new(Inbox { calls, thread: WakerCell::new() }),
            thread: Mutex::new(None),
        }
    }

    /// Has `spawn` start the thread with the given body, unless it has been started or stopped.
    pub(crate) fn start(
        &self,
        spawn: impl FnOnce(Call) -> io::Result<JoinHandle<()>>,
    ) -> io::Result<()> {
        let mut calls = lock(&self.inbox.calls);
        if calls.phase == Phase::NotStarted {
            let inbox = self.inbox.clone();
            let thread = spawn(Box::new(move || inbox.serve()))?;
            *lock(&self.thread) = Some(thread);
            calls.phase = Phase::Open;
        }
        Ok(())
    }

    /// Makes `call` at `time`, unless the thread has stopped by then. The call must not unwind. It
    /// comes back if the thread is not running.
    pub(crate) fn call_at(&self, time: Moment, call: Call) -> Result<Alarm, Call> {
        let mut calls = lock(&self.inbox.calls);
        if calls.phase != Phase::Open {
            return Err(call);
        }
        calls.last_number += 1;
        let id = (time, calls.last_number);
        calls.by_time.insert(id, call);
        self.inbox.look_by(time, calls);
        Ok(Alarm { inbox: Some(self.inbox.clone()), id })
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

impl Drop for AlarmThread {
    fn drop(&mut self) {
        // A detached pool that has no workers is dropped without having terminated.
        self.stop();
    }
}

impl Inbox {
    /// Sees to it that the thread looks at the calls by `time`.
    fn look_by(&self, time: Moment, mut calls: MutexGuard<'_, Calls>) {
        if time < calls.next_look {
            calls.next_look = time;
            drop(calls);
            self.thread.wake();
        }
    }

    fn cancel(&self, id: CallId) {
        let mut calls = lock(&self.calls);
        let call = calls.by_time.remove(&id);
        // Otherwise the thread of an idle pool could wake long after this.
        let was_last = call.is_some() && calls.by_time.is_empty();
        self.look_by(if was_last { Moment::after(LINGER) } else { Moment::NEVER }, calls);
        drop(call);
    }

    fn serve(&self) {
        loop {
            let mut calls = lock(&self.calls);
            let first = calls.by_time.keys().next().map_or(Moment::NEVER, |id| id.0);
            if first.has_come() {
                let (_, call) = calls.by_time.pop_first().expect("`NEVER` does not come");
                drop(calls);
                call();
            } else if calls.phase == Phase::Stopped {
                let never_made = mem::take(&mut calls.by_time);
                drop(calls);
                return drop(never_made);
            } else {
                let next_look =
                    if calls.next_look.has_come() { first } else { first.min(calls.next_look) };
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
