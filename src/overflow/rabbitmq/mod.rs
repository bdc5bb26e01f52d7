//! The store that is a RabbitMQ queue.

mod broker;
mod builder;
mod consumer;
mod dead;
mod message;
mod publisher;
mod queues;
mod screen;
mod store;

pub use builder::RabbitMqBuilder;
pub use store::RabbitMq;
