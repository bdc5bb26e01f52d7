//! The lock-free queue. It has no bound of its own: the pool admits tasks before they get here.

mod entry;
mod lane;
pub(crate) mod ring;
mod segment;
mod slot;

pub(crate) use lane::Lane;
pub(crate) use ring::NoTask;
