//! A job of any type in 48 bytes and a pointer, so that it fits in a slot of the queue.

#![allow(unsafe_code)]

mod empty_box;
mod storage;

use std::any::TypeId;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};

pub(crate) use empty_box::EmptyBox;
pub(crate) use storage::Storage;

use super::{Job, Promise};
use crate::wait::Moment;

/// Where a task that can expire keeps that moment. Its job gets the bytes before.
const EXPIRY_OFFSET: usize = Storage::BYTES - size_of::<Moment>();

/// Whether [`execute`](crate::PoolHandle::execute) stores this job without allocating: it does for
/// a size of up to 48 bytes and an alignment of up to 16. A task that can expire has 40 bytes,
/// and one in a pool with metrics or tracing has 24 fewer.
///
/// ```
/// let (small, large) = ([0u8; 48], [0u8; 49]);
/// assert!(ctlpool::is_stored_inline(&move || println!("{small:?}")));
/// assert!(!ctlpool::is_stored_inline(&move || println!("{large:?}")));
/// ```
pub const fn is_stored_inline<J: Job>(_job: &J) -> bool {
    Storage::holds_inline::<J>(Storage::BYTES)
}

const fn leaves_empty_box<J>(room: usize) -> bool {
    !Storage::holds_inline::<J>(room) && size_of::<J>() <= EmptyBox::LARGEST
}

/// Replaces a job that has been run, dropped or moved out.
struct Spent;

impl Job for Spent {
    type Output = ();

    fn run(self) {}
}

/// The type of a stored job. Both functions consume the job that their argument holds.
pub(crate) struct VTable {
    run: unsafe fn(&Storage) -> Option<EmptyBox>,
    drop: Option<unsafe fn(&Storage)>,
    job_type: TypeId,
    /// The bytes that the job was given.
    room: usize,
}

impl VTable {
    const fn of<J: Job, const ROOM: usize>() -> &'static Self {
        &const {
            Self {
                run: if leaves_empty_box::<J>(ROOM) {
                    |storage| {
                        // SAFETY: callers pass storage that was made of a `J`, which it holds as it
                        // would a box of one, and do not use it again.
                        let (job, empty) = EmptyBox::split(unsafe { storage.read::<Box<J>>(ROOM) });
                        drop(job.run());
                        Some(empty)
                    }
                } else {
                    |storage| {
                        // SAFETY: as above.
                        drop(unsafe { storage.read::<J>(ROOM) }.run());
                        None
                    }
                },
                drop: if mem::needs_drop::<J>() || !Storage::holds_inline::<J>(ROOM) {
                    // SAFETY: as above.
                    Some(|storage| drop(unsafe { storage.read::<J>(ROOM) }))
                } else {
                    None
                },
                job_type: TypeId::of::<J>(),
                room: ROOM,
            }
        }
    }
}

/// Owns a job: `storage` always holds a value of the type that `vtable` describes.
pub(crate) struct RawTask {
    storage: Storage,
    vtable: &'static VTable,
    _send_only: PhantomData<Box<dyn Send>>,
}

impl RawTask {
    #[inline]
    pub(crate) fn new<J: Job>(job: J) -> Self {
        const ROOM: usize = Storage::BYTES;
        // SAFETY: the vtable and the storage agree.
        unsafe { Self::from_parts(VTable::of::<J, ROOM>(), Storage::new(job, ROOM)) }
    }

    #[inline]
    pub(crate) fn expiring<J: Job>(job: J, expiry: Option<Moment>) -> Self {
        let Some(expiry) = expiry else { return Self::new(job) };
        let mut storage = Storage::new(job, EXPIRY_OFFSET);
        // SAFETY: the last bytes are free, and aligned for a `Moment`. The vtable says so too.
        unsafe {
            (&raw mut storage).byte_add(EXPIRY_OFFSET).cast::<Moment>().write(expiry);
            Self::from_parts(VTable::of::<J, EXPIRY_OFFSET>(), storage)
        }
    }

    /// Whether `run` would return an empty box for a job of this type.
    #[inline(always)]
    pub(crate) fn would_leave_empty_box<J>(expires: bool) -> bool {
        leaves_empty_box::<J>(if expires { EXPIRY_OFFSET } else { Storage::BYTES })
    }

    /// When the task expires, if it can.
    #[inline]
    pub(crate) fn expiry(&self) -> Option<Moment> {
        (self.vtable.room == EXPIRY_OFFSET).then(|| {
            // SAFETY: only `expiring` uses such a vtable, and it has put a `Moment` there.
            unsafe { (&raw const self.storage).byte_add(EXPIRY_OFFSET).cast::<Moment>().read() }
        })
    }

    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.expiry().is_some_and(Moment::has_come)
    }

    pub(crate) fn has_expired_by(&self, now: Moment) -> bool {
        self.expiry().is_some_and(|expiry| expiry <= now)
    }

    /// Whether this is a promise whose job its handle has claimed.
    pub(crate) fn is_tombstone(&self) -> bool {
        self.promise().and_then(Promise::tombstone).is_some()
    }

    /// Moves the task out, and leaves a job that does nothing.
    pub(crate) fn take(&mut self) -> Self {
        mem::replace(self, Self::new(Spent))
    }

    /// Runs the job, and leaves one that does nothing. Taking `self` would cost a copy.
    #[inline(always)]
    pub(crate) fn run(&mut self) -> Option<EmptyBox> {
        let run = self.spend().run;
        // SAFETY: the old vtable matches the storage, whose job nobody else will touch.
        unsafe { run(&self.storage) }
    }

    /// Like `run`, but drops the job.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        if let Some(drop) = self.spend().drop {
            // SAFETY: as in `run`.
            unsafe { drop(&self.storage) }
        }
    }

    /// Gives up the job, and returns its type. `Spent` has no size, so the storage needs no change.
    #[inline(always)]
    fn spend(&mut self) -> &'static VTable {
        mem::replace(&mut self.vtable, VTable::of::<Spent, { Storage::BYTES }>())
    }

    #[inline]
    pub(crate) fn is<J: 'static>(&self) -> bool {
        self.vtable.job_type == TypeId::of::<J>()
    }

    /// The promise that this task is, if it came from `submit`.
    #[inline]
    pub(crate) fn promise(&self) -> Option<&Promise> {
        const { assert!(Storage::holds_inline::<Promise>(EXPIRY_OFFSET)) };
        // SAFETY: `is` found this very type, which is always stored inline.
        self.is::<Promise>().then(|| unsafe { &*(&raw const self.storage).cast() })
    }

    pub(crate) fn downcast<J: 'static>(self) -> Result<J, Self> {
        if !self.is::<J>() {
            return Err(self);
        }
        let task = ManuallyDrop::new(self);
        // SAFETY: `is` found this very type in the storage, and `ManuallyDrop` gives it up.
        Ok(unsafe { task.storage.read(task.vtable.room) })
    }

    #[inline]
    pub(crate) fn vtable(&self) -> &'static VTable {
        self.vtable
    }

    /// Gives up the job's bytes. The job leaks unless they return to `from_parts`.
    #[inline]
    pub(crate) fn into_storage(self) -> Storage {
        // SAFETY: `ManuallyDrop` makes this a move.
        unsafe { std::ptr::read(&ManuallyDrop::new(self).storage) }
    }

    /// # Safety
    ///
    /// `storage` must hold a job of the type that `vtable` describes, and nothing else may own it.
    #[inline]
    pub(crate) unsafe fn from_parts(vtable: &'static VTable, storage: Storage) -> Self {
        Self { storage, vtable, _send_only: PhantomData }
    }
}

impl Drop for RawTask {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}
