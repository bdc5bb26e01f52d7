//! A job of any type in 48 bytes and a pointer, so that it fits in a slot of the queue.

#![allow(unsafe_code)]

use std::any::TypeId;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop, MaybeUninit};

use super::Job;

/// The bytes of a job.
#[repr(C, align(16))]
pub(crate) struct Storage(MaybeUninit<[u8; 48]>);

impl Storage {
    pub(crate) const EMPTY: Self = Self(MaybeUninit::uninit());
}

/// Whether [`execute`](crate::PoolHandle::execute) stores this job without allocating: it does for
/// a size of up to 48 bytes and an alignment of up to 16.
///
/// ```
/// let (small, large) = ([0u8; 48], [0u8; 49]);
/// assert!(ctlpool::is_stored_inline(&move || println!("{small:?}")));
/// assert!(!ctlpool::is_stored_inline(&move || println!("{large:?}")));
/// ```
pub const fn is_stored_inline<J: Job>(_job: &J) -> bool {
    fits::<J>()
}

const fn fits<J>() -> bool {
    size_of::<J>() <= size_of::<Storage>() && align_of::<J>() <= align_of::<Storage>()
}

/// Stands in for a job that does not fit.
struct Boxed<J>(Box<J>);

impl<J: Job> Job for Boxed<J> {
    type Output = J::Output;

    fn run(self) -> J::Output {
        self.0.run()
    }
}

/// Stands in for a job that has run.
struct Spent;

impl Job for Spent {
    type Output = ();

    fn run(self) {}
}

/// The type of a stored job. Both functions consume the job that their argument holds.
pub(crate) struct VTable {
    run: unsafe fn(*mut Storage),
    drop: Option<unsafe fn(*mut Storage)>,
    stored_type: TypeId,
}

impl VTable {
    const fn of<J: Job>() -> &'static Self {
        &const {
            Self {
                // SAFETY: callers pass storage that holds a `J`, and do not use it again.
                run: |storage| drop(unsafe { storage.cast::<J>().read() }.run()),
                drop: if mem::needs_drop::<J>() {
                    // SAFETY: as above.
                    Some(|storage| unsafe { storage.cast::<J>().drop_in_place() })
                } else {
                    None
                },
                stored_type: TypeId::of::<J>(),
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
        if fits::<J>() { Self::store(job) } else { Self::store(Boxed(Box::new(job))) }
    }

    #[inline]
    fn store<J: Job>(job: J) -> Self {
        assert!(fits::<J>());
        let mut storage = Storage::EMPTY;
        // SAFETY: the storage is large and aligned enough, and then holds a `J`, as the vtable says.
        unsafe {
            (&raw mut storage).cast::<J>().write(job);
            Self::from_parts(VTable::of::<J>(), storage)
        }
    }

    /// Runs the job, and leaves one that does nothing. Taking `self` would cost a copy.
    #[inline(always)]
    pub(crate) fn run(&mut self) {
        let vtable = mem::replace(&mut self.vtable, VTable::of::<Spent>());
        // SAFETY: the old vtable matches the storage. Any bytes are a `Spent`.
        unsafe { (vtable.run)(&raw mut self.storage) }
    }

    #[inline]
    pub(crate) fn is<J: 'static>(&self) -> bool {
        let stored_type = if fits::<J>() { TypeId::of::<J>() } else { TypeId::of::<Boxed<J>>() };
        self.vtable.stored_type == stored_type
    }

    #[inline]
    pub(crate) fn downcast<J: 'static>(self) -> Result<J, Self> {
        if !self.is::<J>() {
            return Err(self);
        }
        let task = ManuallyDrop::new(self);
        let stored = &raw const task.storage;
        // SAFETY: `is` found this very type in the storage, and `ManuallyDrop` gives it up.
        Ok(unsafe {
            if fits::<J>() {
                stored.cast::<J>().read()
            } else {
                *stored.cast::<Boxed<J>>().read().0
            }
        })
    }

    #[inline]
    pub(super) fn vtable(&self) -> &'static VTable {
        self.vtable
    }

    /// Gives up the job's bytes. The job leaks unless they return to `from_parts`.
    #[inline]
    pub(crate) fn into_storage(self) -> Storage {
        Storage(ManuallyDrop::new(self).storage.0)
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
        if let Some(drop) = self.vtable.drop {
            // SAFETY: the vtable matches the storage, which is not used again.
            unsafe { drop(&raw mut self.storage) }
        }
    }
}
