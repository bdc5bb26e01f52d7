//! Keeps the panics of user code from unwinding through the pool.

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sync::thread_local;

/// What `panic!` throws.
pub(crate) type Payload = Box<dyn Any + Send>;

/// Runs user code. The pool holds no broken invariant across such a call, so any closure will do.
#[inline(always)]
pub(crate) fn catch<R>(user_code: impl FnOnce() -> R) -> Result<R, Payload> {
    catch_unwind(AssertUnwindSafe(user_code))
}

/// Is called before a callback, and may return a function to be called after it.
pub(crate) type CallbackHook = fn() -> Option<fn()>;

thread_local! {
    static CALLBACK_HOOK: Cell<Option<CallbackHook>> = const { Cell::new(None) };
}

/// Sets the hook for the callbacks that the current thread runs.
pub(crate) fn set_callback_hook(hook: CallbackHook) {
    CALLBACK_HOOK.with(|own| own.set(Some(hook)));
}

/// `catch` for a callback: user code other than a task, such as a hook, a waker or a destructor.
/// It may take any time, so a worker is told of it first.
#[inline]
pub(crate) fn catch_callback<R>(user_code: impl FnOnce() -> R) -> Result<R, Payload> {
    let after = CALLBACK_HOOK.try_with(Cell::get).ok().flatten().and_then(|before| before());
    let result = catch(user_code);
    if let Some(after) = after {
        after();
    }
    result
}

/// Runs code that would break memory safety if it unwound, and aborts the process if it does.
#[inline]
pub(crate) fn abort_on_unwind<R>(code: impl FnOnce() -> R) -> R {
    catch(code).unwrap_or_else(|_payload| std::process::abort())
}

/// The message of a panic, unless its payload is not text.
pub(crate) fn message_of(payload: &Payload) -> Option<&str> {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str))
}

/// Runs user code whose panic is kept only as words.
#[cfg(feature = "overflow")]
pub(crate) fn catch_message<R>(user_code: impl FnOnce() -> R) -> Result<R, String> {
    catch(user_code).map_err(into_words)
}

#[cfg(feature = "overflow")]
#[cold]
pub(crate) fn into_words(payload: Payload) -> String {
    let words = format!("panicked: {}", message_of(&payload).unwrap_or("no message"));
    swallow(|| drop(payload));
    words
}

/// Runs user code whose panic has nowhere to go, beyond the process's panic hook.
pub(crate) fn swallow(user_code: impl FnOnce()) {
    if let Err(payload) = catch_callback(user_code) {
        // A payload's destructor may panic too, with another such payload, and so on for ever.
        if let Err(next) = catch_callback(|| drop(payload)) {
            mem::forget(next);
        }
    }
}

/// A value of the user's that the library shares, and so may be the last to drop, on any thread and
/// at any step. A panic in its destructor is swallowed.
#[derive(Clone)]
pub(crate) struct QuietDrop<T>(Option<T>);

impl<T> QuietDrop<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for QuietDrop<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken only by the drop")
    }
}

impl<T> Drop for QuietDrop<T> {
    #[inline]
    fn drop(&mut self) {
        swallow(|| drop(self.0.take()));
    }
}
