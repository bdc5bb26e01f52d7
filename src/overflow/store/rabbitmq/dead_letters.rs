//! Reads the dead letter queue.
//!
//! AMQP cannot browse a queue, so each message is fetched, and those that are kept are requeued at
//! the end. A second caller would miss the messages that the first one holds, so a lock on the
//! broker admits one caller at a time.

use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicGetOptions, BasicNackOptions, QueueDeclareOptions};

use super::broker::{ANSWER_LIMIT, Broker};
use super::message;
use super::publisher::Publisher;
use crate::overflow::store::interface::{Record, Shelf, StoreError, StoreErrorKind, Verdict};
use crate::sync::thread;
use crate::wait::Deadline;

/// How many dead letters are resent or deleted together.
const BATCH: usize = 64;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

/// Implements `Store::sift_dead_letters`.
pub(super) fn sift(
    broker: &Broker,
    judge: &mut dyn FnMut(&Record) -> Verdict,
) -> Result<(), StoreError> {
    let mut publisher = connect_and_lock(broker)?;
    let sifted = sift_with(broker, &mut publisher, judge);
    // Requeue the kept messages explicitly. Closing the connection would requeue them too, but
    // perhaps not before the next caller looks.
    let all_back = BasicNackOptions { multiple: true, requeue: true };
    _ = broker.request(publisher.amqp.channel.basic_nack(0, all_back));
    broker.disconnect(publisher.amqp);
    sifted
}

/// Connects, and takes the lock on the dead letters. The lock is an exclusive queue: the broker
/// lets only one connection have it, and deletes it when that connection closes.
fn connect_and_lock(broker: &Broker) -> Result<Publisher, StoreError> {
    let give_up_at = Deadline::after(ANSWER_LIMIT);
    loop {
        let reader = Publisher::connect(broker, "dead letter reader")?;
        let (lock, options) = (broker.queues.dead_letter_lock(), QueueDeclareOptions::exclusive());
        let locking = reader.amqp.channel.queue_declare(lock.into(), options, Default::default());
        let Err(error) = broker.request(locking) else { return Ok(reader) };
        broker.disconnect(reader.amqp);
        if error.kind() != StoreErrorKind::InUse {
            return Err(error);
        }
        if give_up_at.has_passed() {
            return Err(broker.error(error.kind(), "another call is reading the dead letters"));
        }
        thread::sleep(BETWEEN_TRIES);
    }
}

fn sift_with(
    broker: &Broker,
    publisher: &mut Publisher,
    judge: &mut dyn FnMut(&Record) -> Verdict,
) -> Result<(), StoreError> {
    broker.declare(&publisher.amqp, Shelf::Dead)?;
    let (channel, queue) = (publisher.amqp.channel.clone(), broker.queues.name(Shelf::Dead));
    // This count never rises. A job that is resent may become a dead letter again during this call,
    // and the loop must still end.
    let mut unseen = u32::MAX;
    while unseen > 0 {
        let (mut resent, mut removed) = (Vec::new(), Vec::new());
        while unseen > 0 && removed.len() < BATCH {
            let fetch = channel.basic_get(queue.as_str().into(), BasicGetOptions::default());
            let Some(letter) = broker.request(fetch)? else {
                unseen = 0;
                break;
            };
            unseen = letter.message_count.min(unseen - 1);
            let record = message::record_of(&letter, Shelf::Dead);
            match judge(&record) {
                Verdict::Keep => {}
                Verdict::Stop => unseen = 0,
                Verdict::Delete => removed.push(letter.delivery_tag),
                Verdict::Resend => {
                    removed.push(letter.delivery_tag);
                    resent.push(Record::new(record.id, record.body));
                }
            }
        }
        publisher
            .publish(broker, resent.iter(), ANSWER_LIMIT)?
            .into_iter()
            .collect::<Result<(), _>>()?;
        let ack = |tag| channel.basic_ack(tag, BasicAckOptions::default());
        broker.request(try_join_all(removed.into_iter().map(ack)))?;
    }
    Ok(())
}
