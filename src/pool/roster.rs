//! The pool's threads, as seen by whoever starts, counts or joins them. No task passes through
//! here.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use crate::sync::thread::JoinHandle;
use crate::sync::{AtomicU32, Mutex, MutexGuard, lock};
use crate::task::RawTask;

/// What a starter leaves for its new thread. It holds the lock until the start is on the books.
#[derive(Default)]
pub(super) struct Launch {
    pub(super) first_task: Option<RawTask>,
    pub(super) thread: Option<JoinHandle<()>>,
}

pub(super) struct Member {
    pub(super) number: u64,
    /// 1 while the thread starts up or has a task.
    busy: CachePadded<AtomicU32>,
    launch: Mutex<Launch>,
}

impl Member {
    pub(super) fn launch(&self) -> MutexGuard<'_, Launch> {
        lock(&self.launch)
    }

    #[inline]
    pub(super) fn set_busy(&self, busy: bool) {
        // Release: pairs with `Roster::census`, for the result that the worker has published.
        self.busy.store(busy.into(), Release);
    }
}

#[derive(Default)]
struct Books {
    members: BTreeMap<u64, Arc<Member>>,
    /// Calls to shut down that are still at work.
    closers: usize,
    attempts: u64,
    largest: usize,
    /// Threads that have left, and that nobody has set out to join. Joining these joins them all.
    departed: Vec<JoinHandle<()>>,
}

pub(super) struct Census {
    pub(super) busy_workers: usize,
    pub(super) largest: usize,
}

pub(super) struct Roster {
    books: Mutex<Books>,
    /// Held during the last join, so that everyone who waits for termination waits for that too.
    joining: Mutex<()>,
}

impl Roster {
    pub(super) fn new() -> Self {
        Self { books: Mutex::new(Books::default()), joining: Mutex::new(()) }
    }

    pub(super) fn enrol(&self) -> Arc<Member> {
        let mut books = lock(&self.books);
        books.attempts += 1;
        let member = Arc::new(Member {
            number: books.attempts,
            busy: AtomicU32::new(1).into(),
            launch: Mutex::new(Launch::default()),
        });
        books.members.insert(member.number, member.clone());
        member
    }

    pub(super) fn note_size(&self, running: usize) {
        let mut books = lock(&self.books);
        books.largest = books.largest.max(running);
    }

    /// Strikes a member off. If it had a thread, that thread must join those that are returned.
    ///
    /// These have finished. Waiting for the others would line up exits one behind another, and
    /// threads would pile up whenever they start faster than that.
    pub(super) fn strike(&self, member: &Member) -> Vec<JoinHandle<()>> {
        let thread = member.launch().thread.take();
        let mut books = lock(&self.books);
        books.members.remove(&member.number);
        let Some(thread) = thread else { return Vec::new() };
        let finished = books.departed.extract_if(.., |earlier| earlier.is_finished()).collect();
        books.departed.push(thread);
        finished
    }

    /// Keeps the roster from being empty while `close` runs.
    pub(super) fn while_closing<R>(&self, close: impl FnOnce() -> R) -> R {
        lock(&self.books).closers += 1;
        let result = close();
        lock(&self.books).closers -= 1;
        result
    }

    pub(super) fn is_empty(&self) -> bool {
        let books = lock(&self.books);
        books.members.is_empty() && books.closers == 0
    }

    pub(super) fn census(&self) -> Census {
        let books = lock(&self.books);
        // Acquire: pairs with `Member::set_busy`.
        let busy = books.members.values().filter(|member| member.busy.load(Acquire) == 1);
        Census { busy_workers: busy.count(), largest: books.largest }
    }

    /// Joins every thread that has left. The pool must have terminated.
    pub(super) fn join_all(&self) {
        let _joining = lock(&self.joining);
        let departed = mem::take(&mut lock(&self.books).departed);
        join(departed);
    }
}

pub(super) fn join(threads: Vec<JoinHandle<()>>) {
    // A worker catches every panic of user code, and one of its own has already been printed.
    threads.into_iter().for_each(|thread| drop(thread.join()));
}
