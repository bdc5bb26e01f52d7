//! How urgent a task is.

use std::any::{Any, TypeId};
use std::cmp::Ordering;
use std::sync::Arc;

use crate::unwind::{QuietDrop, swallow};

#[derive(Default)]
pub(crate) struct Rank {
    /// For a priority queue. Higher is more urgent.
    pub(crate) level: u8,
    /// For a keyed queue. Lower is more urgent.
    pub(crate) key: Option<Key>,
}

trait AnyKey: Any + Send + Sync {
    fn compare(&self, other: &dyn Any) -> Ordering;
}

impl<K: Ord + Any + Send + Sync> AnyKey for QuietDrop<K> {
    fn compare(&self, other: &dyn Any) -> Ordering {
        match other.downcast_ref::<Self>() {
            Some(other) => K::cmp(self, other),
            None => TypeId::of::<Self>().cmp(&other.type_id()),
        }
    }
}

/// A user's key, of any ordered type.
#[derive(Clone)]
pub(crate) struct Key(Arc<dyn AnyKey>);

impl Key {
    pub(crate) fn new(key: impl Ord + Send + Sync + 'static) -> Self {
        Self(Arc::new(QuietDrop::new(key)))
    }
}

impl Ord for Key {
    /// Keys whose comparison panics are ties.
    fn cmp(&self, other: &Self) -> Ordering {
        let mut order = Ordering::Equal;
        swallow(|| order = self.0.compare(&*other.0));
        order
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}
