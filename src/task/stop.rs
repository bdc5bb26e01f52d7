//! The signals behind `should_stop`.
//!
//! Work is often done on behalf of other work: a joined task for its joiner, a scoped task for the
//! owner of its scope. So each thread has a chain of signals, from its innermost task outwards, and
//! it should stop if any of them is raised. The links live on the stack, and may be on the stack of
//! another thread that is waiting for this one.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::iter::successors;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::global::global;
use crate::sync::{AtomicU64, Counter, thread_local};

global! {
    /// Rises whenever a signal is raised anywhere. It lets a link cache its answer, so that to ask
    /// in every task of a long chain of joins does not take quadratic time.
    static EPOCH: AtomicU64 = AtomicU64::new(UNCHECKED + 1);
}

const UNCHECKED: u64 = 0;
const RAISED: u64 = u64::MAX;

thread_local! {
    static INNERMOST: Cell<*const Link<'static>> = const { Cell::new(ptr::null()) };
}

struct Link<'a> {
    is_raised: &'a (dyn Fn() -> bool + Sync),
    outer: *const Link<'static>,
    /// `RAISED`, or the last epoch in which no signal from this one outwards was raised.
    cached: Counter,
}

/// Runs `work`, which should stop once `is_raised`. Whoever raises it must call `announce_stop`.
#[inline]
pub(crate) fn with_stop_signal<R>(
    is_raised: &(dyn Fn() -> bool + Sync),
    work: impl FnOnce() -> R,
) -> R {
    let link =
        Link { is_raised, outer: INNERMOST.with(Cell::get), cached: Counter::new(UNCHECKED) };
    StopChain(ptr::from_ref(&link).cast(), PhantomData).enter(work)
}

/// Must follow the raising of a signal.
pub(crate) fn announce_stop() {
    // Release: pairs with `is_stop_requested`.
    EPOCH.fetch_add(1, Release);
}

/// Whether any signal in the current thread's chain is raised.
pub(crate) fn is_stop_requested() -> bool {
    // SAFETY: `enter` sets the pointer only while its chain is alive, and a link points only at the
    // chain that was set when it was made, which outlives it.
    let follow = |link: *const Link<'static>| unsafe { link.as_ref() };
    let Some(innermost) = follow(INNERMOST.with(Cell::get)) else { return false };
    let links = || successors(Some(innermost), |link| follow(link.outer));

    // Acquire: pairs with `announce_stop`, so that we see every signal that this epoch counts.
    let epoch = EPOCH.load(Acquire);
    let answer_at = |link: &Link<'_>| match link.cached.load(Relaxed) {
        cached if cached == RAISED || (link.is_raised)() => Some(RAISED),
        cached => (cached == epoch).then_some(epoch),
    };
    let found = links().enumerate().find_map(|(depth, link)| Some((depth, answer_at(link)?)));
    let (depth, answer) = found.unwrap_or((usize::MAX, epoch));
    links().take(depth).for_each(|link| link.cached.store(answer, Relaxed));
    answer == RAISED
}

/// One thread's chain of signals, for another thread that works on its behalf.
#[derive(Clone, Copy)]
pub(crate) struct StopChain<'a>(*const Link<'static>, PhantomData<&'a ()>);

// SAFETY: a link is never changed once it is made, except for its atomic, and its signal is `Sync`.
unsafe impl Send for StopChain<'_> {}
// SAFETY: as above.
unsafe impl Sync for StopChain<'_> {}

impl StopChain<'_> {
    /// Lends out the current thread's chain.
    #[inline]
    pub(crate) fn with_current<R>(borrow: impl FnOnce(StopChain<'_>) -> R) -> R {
        borrow(StopChain(INNERMOST.with(Cell::get), PhantomData))
    }

    /// # Safety
    ///
    /// No `enter` of the result may be running once the lifetime of `self` has ended.
    pub(crate) unsafe fn into_static(self) -> StopChain<'static> {
        StopChain(self.0, PhantomData)
    }

    /// Runs `work` with this chain in place of the thread's own.
    #[inline]
    pub(crate) fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(*const Link<'static>);

        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                INNERMOST.with(|innermost| innermost.set(self.0));
            }
        }

        let _restore = Restore(INNERMOST.with(|innermost| innermost.replace(self.0)));
        work()
    }
}
