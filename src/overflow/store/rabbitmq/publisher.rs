//! Publishes records, and waits for the broker to confirm each.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::Confirmation;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};

use super::broker::{AmqpConnection, Broker};
use super::message;
use crate::overflow::store::interface::{Record, Shelf, StoreError, StoreErrorKind};

pub(super) struct Publisher {
    pub(super) amqp: AmqpConnection,
    /// The queues that have been declared on this connection.
    declared: HashSet<String>,
}

impl Publisher {
    pub(super) fn connect(broker: &Broker, role: &str) -> Result<Self, StoreError> {
        let amqp = broker.connect(role)?;
        broker.request(amqp.channel.confirm_select(ConfirmSelectOptions::default()))?;
        Ok(Self { amqp, declared: HashSet::new() })
    }

    pub(super) fn declare(&mut self, broker: &Broker, shelf: Shelf) -> Result<(), StoreError> {
        let name = broker.queues.name(shelf);
        if !self.declared.contains(&name) {
            broker.declare(&self.amqp, shelf)?;
            self.declared.insert(name);
        }
        Ok(())
    }

    /// Sends all the records, and then waits for their confirms.
    pub(super) fn publish<'a>(
        &mut self,
        broker: &Broker,
        records: impl Iterator<Item = &'a Record> + Clone,
        limit: Duration,
    ) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        records.clone().try_for_each(|record| self.declare(broker, record.shelf))?;
        let channel = &self.amqp.channel;
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let publish = async |record: &Record| {
            let queue = broker.queues.name(record.shelf);
            let properties = message::properties_of(record);
            channel
                .basic_publish("".into(), queue.into(), options, &record.body, properties)
                .await?
                .await
        };
        let confirms = broker.block_on(limit, join_all(records.map(publish)))?;

        // The broker returns a message that it cannot route, but acks it as well. lapin may attach
        // that return to the confirm of a different message, so after any return no confirm in the
        // batch can be trusted.
        let is_returned = |confirm: &Confirmation| {
            matches!(confirm, Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_)))
        };
        if confirms.iter().flatten().any(is_returned) {
            return Err(broker.error(StoreErrorKind::Unavailable, "a queue has been deleted"));
        }
        let answer = |confirm: lapin::Result<Confirmation>| match confirm {
            Ok(confirm) if confirm.is_ack() => Ok(()),
            Ok(_) => Err(broker.error(StoreErrorKind::Refused, "the queue is full, or has failed")),
            Err(error) => Err(broker.convert_error(&error)),
        };
        Ok(confirms.into_iter().map(answer).collect())
    }
}
