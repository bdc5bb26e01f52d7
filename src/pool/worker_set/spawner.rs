//! The parked thread that spawns all of a pool's other threads.
//!
//! A new thread inherits its priority, scheduling policy, CPUs, signal mask and timer slack from
//! the thread that spawns it, and some of those cannot be changed back without privileges. So no
//! submitter spawns a thread itself. The spawner does, and it has inherited from the pool's
//! builder.
//!
//! It never runs user code, so it is always available, also for the alarms of stand-ins.

use std::io;
use std::panic::resume_unwind;
use std::sync::Arc;

use super::alarms::{Alarm, AlarmThread};
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{IS_MODEL, Mutex, lock};
use crate::unwind::catch;
use crate::wait::{Deadline, Moment, ParkToken, WakerCell};

pub(crate) struct Spawner(AlarmThread);

impl Spawner {
    pub(crate) fn new() -> Self {
        Self(AlarmThread::new())
    }

    /// Starts the thread, unless that has been done. It inherits from the current one.
    pub(crate) fn start(&self) -> io::Result<()> {
        self.0.start(|body| thread::Builder::new().name("ctlpool-spawner".into()).spawn(body))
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
        self.0.call_at(Moment::now(), Box::new(call)).map_or_else(|call| call(), Alarm::detach);
        let _park_token = ParkToken::restored_on_drop();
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
    ) -> Option<Alarm> {
        if IS_MODEL {
            // A model can afford few threads, so it has a spawner only from here on.
            self.start().ok()?;
        }
        self.0.call_at(time, Box::new(call)).ok()
    }

    /// Lets the thread end, once it has made the calls that are due.
    pub(crate) fn stop(&self) {
        self.0.stop();
    }

    /// Must follow `stop`.
    pub(crate) fn join(&self) {
        self.0.join();
    }
}
