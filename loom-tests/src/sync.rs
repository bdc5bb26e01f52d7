//! Replaces the facade `src/sync.rs` with loom's types, and works round what loom cannot see.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::time::Duration;

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::hint::spin_loop;
pub(crate) use loom::sync::atomic::fence;
pub(crate) use loom::sync::{Mutex, MutexGuard, RwLock};

pub(crate) type Counter = std::sync::atomic::AtomicU64;

/// A plain loom atomic, without the `Twins` that `atomic!` adds below. Its writer does not load it
/// first, and its loads need not be tried in every order.
pub(crate) type Setting = loom::sync::atomic::AtomicU64;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub(crate) fn epoch() -> Instant {
    Instant(Duration::ZERO)
}

pub(crate) const IS_MODEL: bool = true;

pub(crate) const fn scaled(_shipped: usize, modelled: usize) -> usize {
    modelled
}

pub(crate) fn fence_after_rmw() {
    fence(SeqCst);
}

pub(crate) fn prefetch_for_write<T>(_target: *const T) {}

macro_rules! const_thread_local {
    ($($(#[$doc:meta])* static $name:ident: $type:ty = const { $init:expr };)*) => {
        loom::thread_local!($($(#[$doc])* static $name: $type = $init;)*);
    };
}
pub(crate) use const_thread_local as thread_local;

/// Makes loom find more races.
///
/// Loom remembers only the last access to an atomic. If that is a load, it overlooks that the next
/// write races with other threads' earlier loads too. So an atomic has a *twin* for each thread,
/// which that thread's loads modify, with no ordering. A write first modifies the twins of those
/// that have loaded, and so races with each of them. Loads still do not race with each other.
#[derive(Default)]
struct Twins {
    /// A bit for each thread that has loaded since the last write. Loom does not see it.
    readers: std::sync::atomic::AtomicU8,
    /// For each thread, 1 plus the index of its twin in `TWINS`, or 0 before its first load.
    indexes: [std::sync::atomic::AtomicU8; loom::MAX_THREADS],
}

/// Each fence visits all of loom's atomics, so a thread has only this many twins. Atomics that
/// share one add schedules, but hide none.
const TWINS_PER_THREAD: usize = 24;

std::thread_local! {
    static TWINS: RefCell<Vec<Rc<loom::sync::atomic::AtomicU8>>> = RefCell::default();
    /// How many twins each thread has asked for.
    static TWINS_TAKEN: [Cell<usize>; loom::MAX_THREADS] = Default::default();
}

impl Twins {
    #[track_caller]
    fn touch(&self, thread: usize) {
        let index = &self.indexes[thread];
        if index.load(Relaxed) == 0 {
            let taken = TWINS_TAKEN.with(|taken| taken[thread].replace(taken[thread].get() + 1));
            index.store((1 + thread * TWINS_PER_THREAD + taken % TWINS_PER_THREAD) as u8, Relaxed);
        }
        // Loom may switch threads in the access, so nothing stays borrowed.
        let twin = TWINS.with_borrow(|twins| twins[usize::from(index.load(Relaxed)) - 1].clone());
        twin.fetch_add(0, Relaxed);
    }

    #[track_caller]
    fn load<T>(&self, load: impl FnOnce() -> T) -> T {
        let thread = thread_index();
        self.touch(thread);
        let value = load();
        self.readers.fetch_or(1 << thread, Relaxed);
        value
    }

    #[track_caller]
    fn before_write(&self) {
        let others = self.readers.swap(0, Relaxed) & !(1 << thread_index());
        for thread in (0..loom::MAX_THREADS).filter(|thread| others & 1 << thread != 0) {
            self.touch(thread);
        }
    }
}

/// Numbers the threads of one run of a model.
fn thread_index() -> usize {
    loom::thread_local! {
        static INDEX: usize = THREADS.replace(THREADS.get() + 1);
    }
    // A thread in its destructors shares the first thread's twins.
    INDEX.try_with(|&index| index).unwrap_or(0)
}

/// For the start of each run of a model.
pub(crate) fn reset() {
    THREADS.set(0);
    TWINS.set((0..loom::MAX_THREADS * TWINS_PER_THREAD).map(|_| Rc::new(0.into())).collect());
    TWINS_TAKEN.with(|taken| taken.iter().for_each(|count| count.set(0)));
    // The clock starts above zero so that adding `Duration::MAX` overflows, as on a real one.
    NOW.set(Duration::from_secs(1));
}

macro_rules! atomic {
    ($name:ident $(<$param:ident>)?, $value:ty $(, $modify:ident)*) => {
        pub(crate) struct $name$(<$param>)? {
            value: loom::sync::atomic::$name$(<$param>)?,
            twins: Twins,
        }

        impl$(<$param>)? $name$(<$param>)? {
            pub(crate) fn new(value: $value) -> Self {
                Self { value: loom::sync::atomic::$name::new(value), twins: Twins::default() }
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.twins.load(|| self.value.load(order))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.twins.before_write();
                self.value.store(value, order);
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.twins.before_write();
                self.value.compare_exchange(old, new, success, failure)
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut seen = self.load(failure);
                while let Some(new) = update(seen) {
                    match self.compare_exchange(seen, new, success, failure) {
                        Err(newer) => seen = newer,
                        replaced => return replaced,
                    }
                }
                Err(seen)
            }

            $(#[track_caller]
            pub(crate) fn $modify(&self, value: $value, order: Ordering) -> $value {
                self.twins.before_write();
                self.value.$modify(value, order)
            })*
        }
    };
}
atomic!(AtomicU32, u32, swap, fetch_add, fetch_or, fetch_and);
atomic!(AtomicU64, u64, swap, fetch_add, fetch_sub, fetch_or, fetch_and);
atomic!(AtomicPtr<T>, *mut T, swap);

std::thread_local! {
    /// One clock for a whole model, since loom runs all its threads on one real thread.
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// How many threads have asked for their index.
    static THREADS: Cell<usize> = const { Cell::new(0) };
}

/// A time that moves only when a timed wait expires.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(Duration);

impl Instant {
    pub(crate) fn now() -> Self {
        Self(NOW.get())
    }

    pub(crate) fn elapsed(self) -> Duration {
        NOW.get() - self.0
    }

    pub(crate) fn checked_add(self, length: Duration) -> Option<Self> {
        self.0.checked_add(length).map(Self)
    }

    pub(crate) fn saturating_duration_since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A flag that a thread can wait for. Parking is built on it, since loom's own `park` and `unpark`
/// lose tokens.
#[derive(Default)]
pub(crate) struct Flag {
    raised: Mutex<bool>,
    changed: loom::sync::Condvar,
}

impl Flag {
    pub(crate) fn raise(&self) {
        *self.raised.lock().unwrap() = true;
        self.changed.notify_all();
    }

    pub(crate) fn wait(&self) -> MutexGuard<'_, bool> {
        let mut raised = self.raised.lock().unwrap();
        while !*raised {
            raised = self.changed.wait(raised).unwrap();
        }
        raised
    }
}

/// Replaces crossbeam-deque, whose std atomics loom cannot see. It has the same interface, and
/// gives no more ordering than that crate promises: passing a task synchronizes, but a length is
/// only a hint.
pub(crate) mod deque {
    use std::collections::VecDeque;
    use std::sync::Arc;
    use std::sync::atomic::Ordering::Relaxed;

    use super::{AtomicU32, Mutex, lock};

    pub(crate) enum Steal<T> {
        Empty,
        Success(T),
        Retry,
    }

    pub(crate) struct Stealer<T>(Arc<(Mutex<VecDeque<T>>, AtomicU32)>);

    pub(crate) struct Worker<T>(Stealer<T>);

    impl<T> Stealer<T> {
        fn change<R>(&self, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
            let mut tasks = lock(&self.0.0);
            let result = change(&mut tasks);
            self.0.1.store(tasks.len() as u32, Relaxed);
            result
        }

        pub(crate) fn is_empty(&self) -> bool {
            self.0.1.load(Relaxed) == 0
        }

        pub(crate) fn steal_batch_and_pop(&self, _thief: &Worker<T>) -> Steal<T> {
            self.change(VecDeque::pop_front).map_or(Steal::Empty, Steal::Success)
        }
    }

    impl<T> Worker<T> {
        pub(crate) fn new_lifo() -> Self {
            Self(Stealer(Arc::new((Mutex::new(VecDeque::new()), AtomicU32::new(0)))))
        }

        pub(crate) fn stealer(&self) -> Stealer<T> {
            Stealer(self.0.0.clone())
        }

        pub(crate) fn is_empty(&self) -> bool {
            self.0.is_empty()
        }

        pub(crate) fn push(&self, task: T) {
            self.0.change(|tasks| tasks.push_back(task));
        }

        pub(crate) fn pop(&self) -> Option<T> {
            if self.0.is_empty() { None } else { self.0.change(VecDeque::pop_back) }
        }
    }
}

pub(crate) mod thread {
    use std::cell::Cell;
    use std::num::NonZero;
    use std::sync::{Arc, Weak};
    use std::time::Duration;

    pub(crate) use loom::thread::yield_now;
    pub(crate) use std::thread::panicking;

    use super::{Flag, NOW};

    /// A timed wait no longer than this is a sleep between two retries, and always expires.
    const SHORT_SLEEP: Duration = Duration::from_micros(100);

    loom::thread_local! {
        static TOKEN: Arc<Flag> = Arc::default();
        static TIMES_OUT: Cell<bool> = Cell::new(false);
    }

    /// Replaces loom's builder, whose handle has no `is_finished`.
    pub(crate) struct Builder;

    pub(crate) struct JoinHandle<T>(loom::thread::JoinHandle<T>, Weak<()>);

    impl Builder {
        pub(crate) fn new() -> Self {
            Self
        }

        pub(crate) fn name(self, _name: String) -> Self {
            self
        }

        pub(crate) fn stack_size(self, _bytes: usize) -> Self {
            self
        }

        pub(crate) fn spawn(
            self,
            body: impl FnOnce() + 'static,
        ) -> std::io::Result<JoinHandle<()>> {
            let running = Arc::new(());
            let watch = Arc::downgrade(&running);
            let thread = loom::thread::spawn(move || {
                body();
                drop(running);
            });
            Ok(JoinHandle(thread, watch))
        }
    }

    impl<T> JoinHandle<T> {
        pub(crate) fn is_finished(&self) -> bool {
            self.1.strong_count() == 0
        }

        pub(crate) fn join(self) -> std::thread::Result<T> {
            self.0.join()
        }
    }

    pub(crate) struct Thread(Arc<Flag>);

    impl Thread {
        pub(crate) fn unpark(&self) {
            self.0.raise();
        }
    }

    pub(crate) fn current() -> Thread {
        Thread(TOKEN.with(Arc::clone))
    }

    pub(crate) fn available_parallelism() -> std::io::Result<NonZero<usize>> {
        Ok(NonZero::<usize>::MIN)
    }

    pub(crate) fn park() {
        *current().0.wait() = false;
    }

    /// Makes the timed waits of this thread expire, at any point that loom chooses. Those of other
    /// threads never do (short sleeps aside), so that a time-out cannot hide a lost wake-up.
    pub(crate) fn time_out_from_now_on() {
        TIMES_OUT.with(|flag| flag.set(true));
    }

    pub(crate) fn park_timeout(limit: Duration) {
        if limit > SHORT_SLEEP && !TIMES_OUT.with(Cell::get) {
            return park();
        }
        let end = NOW.get() + limit;
        yield_now();
        NOW.set(NOW.get().max(end));
    }
}
