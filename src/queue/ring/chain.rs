//! A list of segments that grows at its end.
//!
//! A drained segment stays until the chain is dropped, so no thread can be left holding a freed
//! one. The older segments together are smaller than the newest.

#![allow(unsafe_code)]

use std::iter::successors;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::once_box::OnceBox;
use crate::sync::AtomicPtr;

/// A position would take decades to outgrow this many bits.
const POSITION_BITS: u32 = 58;

pub(super) struct Link<S> {
    pub(super) segment: S,
    /// The sequence number of the segment's position 0.
    base: u64,
    next: OnceBox<Self>,
}

impl<S> Link<S> {
    /// Numbers a position so that the numbers rise along the whole chain.
    #[inline]
    pub(super) fn sequence_number(&self, position: u64) -> u64 {
        self.base | position
    }

    /// The first position whose sequence number is not below `limit`.
    #[inline]
    pub(super) fn position_of(&self, limit: u64) -> u64 {
        limit.saturating_sub(self.base)
    }

    #[inline]
    pub(super) fn has_next(&self) -> bool {
        self.next.get().is_some()
    }

    /// Adds a link after this one, unless there is one.
    #[cold]
    pub(super) fn extend(&self, make: impl FnOnce() -> S) {
        let base = self.base + (1 << POSITION_BITS);
        self.next.get_or_init(|| Self { segment: make(), base, next: OnceBox::new() });
    }
}

/// Where consumers start, or where producers do. Each only moves forward.
#[derive(Clone, Copy)]
pub(super) enum End {
    Front,
    Back,
}

pub(super) struct Chain<S> {
    ends: [AtomicPtr<Link<S>>; 2],
    /// Owns the links. Unlike a `Box`, it can be moved while `ends` point into it.
    first: OnceBox<Link<S>>,
}

impl<S> Chain<S> {
    pub(super) fn new(segment: S) -> Self {
        let first = OnceBox::new();
        let link = first.get_or_init(|| Link { segment, base: 0, next: OnceBox::new() });
        let link = ptr::from_ref(link).cast_mut();
        Self { ends: [AtomicPtr::new(link), AtomicPtr::new(link)], first }
    }

    #[inline]
    pub(super) fn link(&self, end: End) -> &Link<S> {
        // Acquire: pairs with the CAS in `advance`.
        let link = self.ends[end as usize].load(Acquire);
        // SAFETY: both ends point into the chain, which lives as long as `self`.
        unsafe { &*link }
    }

    /// Moves `end` past a link that has a next one, and returns that.
    #[cold]
    pub(super) fn advance<'chain>(
        &'chain self,
        end: End,
        link: &'chain Link<S>,
    ) -> &'chain Link<S> {
        let next = link.next.get().expect("a segment is linked before anyone moves on to it");
        let (old, new) = (ptr::from_ref(link).cast_mut(), ptr::from_ref(next).cast_mut());
        // Release: pairs with `link`.
        let _ = self.ends[end as usize].compare_exchange(old, new, Release, Relaxed);
        next
    }

    /// The segments from the front on.
    pub(super) fn undrained(&self) -> impl Iterator<Item = &S> {
        successors(Some(self.link(End::Front)), |link| link.next.get()).map(|link| &link.segment)
    }

    /// The segment and the position that a sequence number names.
    pub(super) fn find(&self, sequence_number: u64) -> Option<(&S, u64)> {
        let mut links = successors(self.first.get(), |link| link.next.get());
        let link = links.nth((sequence_number >> POSITION_BITS) as usize)?;
        Some((&link.segment, link.position_of(sequence_number)))
    }
}
