//! The queue. It has no bound of its own: the pool admits tasks before they get here.

mod entry;
mod keyed;
mod lane;
mod ranked;
pub(crate) mod ring;
mod segment;
mod slot;
pub(crate) mod tracks;

pub(crate) use ranked::{Order, TaskQueue};
pub(crate) use ring::{NoTask, Vacancy};
pub(crate) use segment::SURVEY_EVERY;
