//! The lock-free queue. It has no bound of its own: the pool admits tasks before they get here.

mod entry;
mod ring;
mod segment;
mod slot;

pub(crate) use ring::{NoTask, Ring};
