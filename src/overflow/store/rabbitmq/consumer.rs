//! Receives deliveries from the broker, and acks or requeues them.

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions,
};
use lapin::types::FieldTable;

use super::broker::{AmqpConnection, Broker};
use super::message;
use crate::overflow::store::interface::{Delivery, Shelf, StoreError, StoreErrorKind};

/// The consumer has a connection to itself. A broker stops reading from a connection that publishes
/// too much, which would block the acks too.
pub(super) struct Consumer {
    pub(super) amqp: AmqpConnection,
    arrivals: lapin::Consumer,
    /// Each channel numbers its deliveries from 1, so this is added to keep tags unique across
    /// reconnections. Tags up to this value belong to earlier channels, and must not be acked.
    tag_base: u64,
}

impl Consumer {
    pub(super) fn connect(
        broker: &Broker,
        prefetch: u16,
        tag_base: u64,
    ) -> Result<Self, StoreError> {
        let amqp = broker.connect("consumer")?;
        broker.declare(&amqp, Shelf::Ready)?;
        broker.request(amqp.channel.basic_qos(prefetch, BasicQosOptions::default()))?;
        let (queue, options) =
            (broker.queues.ready.as_str().into(), BasicConsumeOptions::default());
        let arrivals = broker.request(amqp.channel.basic_consume(
            queue,
            "".into(),
            options,
            FieldTable::default(),
        ))?;
        Ok(Self { amqp, arrivals, tag_base })
    }

    /// Returns the deliveries that have arrived, without waiting. Each must start within `hold`.
    pub(super) fn take(
        &mut self,
        broker: &Broker,
        hold: Duration,
        waker: &Waker,
    ) -> Result<Vec<Delivery>, StoreError> {
        let (mut deliveries, start_by) = (Vec::new(), Instant::now().checked_add(hold));
        while let Poll::Ready(arrival) =
            self.arrivals.poll_next_unpin(&mut Context::from_waker(waker))
        {
            let ended = || broker.error(StoreErrorKind::Unavailable, "it has stopped delivering");
            // Every error here counts as transient, because a new channel fixes it. One example is
            // an ack that came too late.
            let message = arrival
                .ok_or_else(ended)?
                .map_err(|error| broker.error(StoreErrorKind::Unavailable, error))?;
            let record = message::record_of(&message, Shelf::Ready);
            deliveries.push(Delivery {
                tag: self.tag_base + message.delivery_tag,
                record,
                start_by,
            });
        }
        Ok(deliveries)
    }

    pub(super) fn settle(
        &self,
        broker: &Broker,
        done: &[u64],
        unstarted: &[u64],
    ) -> Result<(), StoreError> {
        let channel = &self.amqp.channel;
        let own = |tag: &u64| tag.checked_sub(self.tag_base).filter(|&tag| tag > 0);
        let ack = |tag| channel.basic_ack(tag, BasicAckOptions::default());
        let requeue = |tag| channel.basic_reject(tag, BasicRejectOptions { requeue: true });
        broker.request(try_join_all(done.iter().filter_map(own).map(ack)))?;
        broker.request(try_join_all(unstarted.iter().filter_map(own).map(requeue))).map(drop)
    }

    /// Stops consuming, and requeues the messages that were already on their way.
    pub(super) fn cancel(&mut self, broker: &Broker) -> Result<(), StoreError> {
        let channel = &self.amqp.channel;
        broker.request(async {
            channel.basic_cancel(self.arrivals.tag(), BasicCancelOptions::default()).await?;
            while let Some(message) = self.arrivals.next().await {
                channel
                    .basic_reject(message?.delivery_tag, BasicRejectOptions { requeue: true })
                    .await?;
            }
            Ok(())
        })
    }
}
