//! Locks that spin briefly and then block on a simulated futex. They are never poisoned.
//!
//! A simulated word decides who has the lock. A real lock beside it, which is then always free,
//! holds the value.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{self, LockResult, PoisonError, TryLockError, TryLockResult};

use super::atomic::AtomicU32;
use crate::machine::pause;

const SPINS: usize = 100;

/// The bits below these two count readers.
const WRITER: u32 = 1 << 30;
const HAS_WAITERS: u32 = 1 << 31;
const READER: u32 = 1;

#[derive(Default)]
struct LockWord(AtomicU32);

impl LockWord {
    #[track_caller]
    fn try_acquire(&self, share: u32) -> bool {
        let add_reader = |word| (word & WRITER == 0).then_some(word + READER);
        match share {
            WRITER => self.0.compare_exchange(0, WRITER, Relaxed, Relaxed).is_ok(),
            _ => self.0.fetch_update(Relaxed, Relaxed, add_reader).is_ok(),
        }
    }

    #[track_caller]
    fn acquire(&self, share: u32) {
        if self.try_acquire(share) {
            return;
        }
        // A release wakes one thread. That one cannot know whether others wait, so it says they do.
        let (mut spins, mut mark) = (0, 0);
        loop {
            let word = self.0.load(Relaxed);
            let is_free = if share == WRITER { word == 0 } else { word & WRITER == 0 };
            if !is_free && word & HAS_WAITERS == 0 && spins < SPINS {
                spins += 1;
                pause();
                continue;
            }
            let new = if is_free { (word + share) | mark } else { word | HAS_WAITERS };
            if new == word || self.0.compare_exchange(word, new, Relaxed, Relaxed).is_ok() {
                if is_free {
                    return;
                }
                self.0.wait(new, None);
                (spins, mark) = (0, HAS_WAITERS);
            }
        }
    }

    fn release(&self, share: u32) {
        let without_us = |word| Some(if word - share == HAS_WAITERS { 0 } else { word - share });
        let before = match share {
            WRITER => Ok(self.0.swap(0, Relaxed)),
            _ => self.0.fetch_update(Relaxed, Relaxed, without_us),
        };
        if before == Ok(HAS_WAITERS + share) {
            self.0.wake_one();
        }
    }

    #[track_caller]
    fn lock<G>(&self, share: u32, real: impl FnOnce() -> LockResult<G>) -> Guard<'_, G> {
        self.acquire(share);
        self.guard(share, real())
    }

    #[track_caller]
    fn try_lock<G>(
        &self,
        share: u32,
        real: impl FnOnce() -> LockResult<G>,
    ) -> TryLockResult<Guard<'_, G>> {
        self.try_acquire(share).then(|| self.guard(share, real())).ok_or(TryLockError::WouldBlock)
    }

    fn guard<G>(&self, share: u32, real: LockResult<G>) -> Guard<'_, G> {
        Guard { real: real.unwrap_or_else(PoisonError::into_inner), _held: Held(self, share) }
    }
}

struct Held<'a>(&'a LockWord, u32);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.release(self.1);
    }
}

/// The fields are dropped in this order, so the real lock is free before the simulated one.
pub(crate) struct Guard<'a, G> {
    real: G,
    _held: Held<'a>,
}

impl<G: Deref> Deref for Guard<'_, G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.real
    }
}

impl<G: DerefMut> DerefMut for Guard<'_, G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.real
    }
}

pub(crate) type MutexGuard<'a, T> = Guard<'a, sync::MutexGuard<'a, T>>;

#[derive(Default)]
pub(crate) struct Mutex<T>(LockWord, sync::Mutex<T>);

#[track_caller]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.0.lock(WRITER, || mutex.1.lock())
}

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(LockWord(AtomicU32::new(0)), sync::Mutex::new(value))
    }

    #[track_caller]
    pub(crate) fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        self.0.try_lock(WRITER, || self.1.lock())
    }

    pub(crate) fn get_mut(&mut self) -> LockResult<&mut T> {
        self.1.get_mut()
    }

    pub(crate) fn into_inner(self) -> LockResult<T> {
        self.1.into_inner()
    }
}

pub(crate) struct RwLock<T>(LockWord, sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(LockWord(AtomicU32::new(0)), sync::RwLock::new(value))
    }

    #[track_caller]
    pub(crate) fn read(&self) -> LockResult<Guard<'_, sync::RwLockReadGuard<'_, T>>> {
        Ok(self.0.lock(READER, || self.1.read()))
    }

    #[track_caller]
    pub(crate) fn try_read(&self) -> TryLockResult<Guard<'_, sync::RwLockReadGuard<'_, T>>> {
        self.0.try_lock(READER, || self.1.read())
    }

    #[track_caller]
    pub(crate) fn write(&self) -> LockResult<Guard<'_, sync::RwLockWriteGuard<'_, T>>> {
        Ok(self.0.lock(WRITER, || self.1.write()))
    }
}
