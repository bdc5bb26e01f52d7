//! The queue. It has no bound of its own: the pool admits tasks before they get here.

pub(crate) mod dual_ring;
mod entry;
mod keyed;
mod lane;
mod ranked;
pub(crate) mod ring;
mod segment;
mod slot;

pub(crate) use ranked::{Order, TaskQueue};
pub(crate) use ring::{NoTask, ReservedSlot};
pub(crate) use segment::TAIL_REFRESH_INTERVAL;
