//! `RabbitMq`, a store in a RabbitMQ queue.
//!
//! A record is a persistent message, and counts as stored once the broker has confirmed it.
//! Settling a delivery is an ack, or a reject that requeues it. A delayed retry waits in a retry
//! queue until it expires into the main queue, and dead letters have a queue of their own.
//!
//! - `builder` checks the settings, and `store` implements `Store`.
//! - `publisher`, `consumer` and `dead_letters` write, take and browse messages.
//! - `broker` makes connections, and blocks on the futures of lapin, the AMQP client.
//! - `queues` and `message` define the queues and messages that other programs see.
//! - `frame_filter` repairs incoming messages that lapin could not parse.
//!
//! The layer's writer thread uses the publisher, and its reader thread uses the consumer. Each has
//! its own connection, which is dropped when it fails and made again on the next call. Each call
//! for dead letters makes a connection of its own.

mod broker;
mod builder;
mod consumer;
mod dead_letters;
mod frame_filter;
mod message;
mod publisher;
mod queues;
mod store;

pub use builder::RabbitMqBuilder;
pub use store::RabbitMq;
