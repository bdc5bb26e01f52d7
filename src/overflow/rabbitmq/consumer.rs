//! Deliveries and their acks.

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions,
};
use lapin::types::FieldTable;

use super::broker::{Broker, Link};
use super::message;
use crate::overflow::store::{Delivery, Shelf, StoreError, StoreErrorKind};

/// It has a connection to itself, since a broker stops reading from one that publishes too much.
pub(super) struct Consumer {
    pub(super) link: Link,
    arrivals: lapin::Consumer,
    /// Added to the channel's tags. Those up to here are of earlier channels, and must not be
    /// acked.
    tag_base: u64,
}

impl Consumer {
    pub(super) fn connect(
        broker: &Broker,
        prefetch: u16,
        tag_base: u64,
    ) -> Result<Self, StoreError> {
        let link = broker.connect("consumer")?;
        broker.declare(&link, Shelf::Ready)?;
        broker.ask(link.channel.basic_qos(prefetch, BasicQosOptions::default()))?;
        let (queue, options) =
            (broker.queues.ready.as_str().into(), BasicConsumeOptions::default());
        let arrivals = broker.ask(link.channel.basic_consume(
            queue,
            "".into(),
            options,
            FieldTable::default(),
        ))?;
        Ok(Self { link, arrivals, tag_base })
    }

    /// The deliveries that have arrived, each of which must start within `hold`.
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
            // Whatever the reason, a new channel is the cure: an ack that came late, for one.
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
        let channel = &self.link.channel;
        let own = |tag: &u64| tag.checked_sub(self.tag_base).filter(|&tag| tag > 0);
        let ack = |tag| channel.basic_ack(tag, BasicAckOptions::default());
        let requeue = |tag| channel.basic_reject(tag, BasicRejectOptions { requeue: true });
        broker.ask(try_join_all(done.iter().filter_map(own).map(ack)))?;
        broker.ask(try_join_all(unstarted.iter().filter_map(own).map(requeue))).map(drop)
    }

    /// Ends the deliveries, and gives back those that were on their way.
    pub(super) fn cancel(&mut self, broker: &Broker) -> Result<(), StoreError> {
        let channel = &self.link.channel;
        broker.ask(async {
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
