//! Simulated threads as coroutines, and the loop that resumes them.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::rc::Rc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::settings::Settings;
use super::state::{install, with};
use super::storage;
use crate::unwind::message_of;

const MAIN_STACK: usize = 2 << 20;

type Body = Coroutine<(), (), std::thread::Result<()>>;

thread_local! {
    /// Threads that have been spawned, and that the loop has not yet taken over.
    static SPAWNED: RefCell<Vec<Body>> = const { RefCell::new(Vec::new()) };
    /// That of the coroutine that is running.
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
}

/// Runs `main` on a new machine. Threads that are left when it returns are abandoned.
///
/// # Panics
///
/// At a deadlock, a livelock or a panic of any thread, with the settings that replay it.
pub(crate) fn run<R: 'static>(settings: Settings, main: impl FnOnce() -> R + 'static) -> R {
    let result = Rc::new(Cell::new(None));
    let (mains_result, mut bodies) = (result.clone(), Vec::new());
    install(Some(settings));
    start(MAIN_STACK, move || mains_result.set(Some(main())));
    let outcome = resume_until_main_ends(&mut bodies);
    let micros = with(|machine| machine.scheduler().now()) / super::costs::US;
    install(None);
    storage::abandon();
    for mut body in bodies.into_iter().chain(SPAWNED.take()) {
        if body.started() {
            // SAFETY: only threads of this machine can point into the stack, and none runs again.
            unsafe { body.force_reset() };
        } else {
            // Its closure might use the facade when it is dropped.
            std::mem::forget(body);
        }
    }
    if let Err(failure) = outcome {
        panic!("seed {}, after {micros} simulated us: {failure}\n{settings:?}", settings.seed);
    }
    result.take().expect("main has returned")
}

fn resume_until_main_ends(bodies: &mut Vec<Body>) -> Result<(), String> {
    loop {
        let id = with(|machine| machine.scheduler().pick_next())?;
        if id >= bodies.len() {
            bodies.extend(SPAWNED.take());
        }
        match bodies[id].resume(()) {
            CoroutineResult::Yield(()) => {}
            CoroutineResult::Return(Ok(())) if id == 0 => return Ok(()),
            CoroutineResult::Return(Ok(())) => with(|machine| machine.scheduler().finish()),
            CoroutineResult::Return(Err(panic)) => {
                return Err(format!("thread {id} panicked: {}", message_of(&panic).unwrap_or("")));
            }
        }
    }
}

pub(super) fn start(stack_size: usize, body: impl FnOnce() + 'static) {
    with(|machine| machine.scheduler().spawn());
    let stack = DefaultStack::new(stack_size).expect("no memory for a stack");
    let body = Coroutine::with_stack(stack, move |yielder, ()| {
        YIELDER.set(yielder);
        catch_unwind(AssertUnwindSafe(body))
    });
    SPAWNED.with_borrow_mut(|spawned| spawned.push(body));
}

/// Returns when the scheduler next picks this thread.
pub(super) fn suspend() {
    let yielder = YIELDER.get();
    // SAFETY: only a coroutine gets here, and each sets `YIELDER` to its own when it starts and
    // whenever it goes on. A yielder lives as long as its coroutine.
    unsafe { &*yielder }.suspend(());
    YIELDER.set(yielder);
}
