//! Reading the queue of dead letters. AMQP cannot browse, so each letter is fetched, and those that
//! are kept go back at the end. A second reader would miss those, so readers take turns.

use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicGetOptions, BasicNackOptions, QueueDeclareOptions};

use super::broker::{ANSWER_LIMIT, Broker};
use super::message;
use super::publisher::Publisher;
use crate::overflow::store::{Record, Shelf, StoreError, StoreErrorKind, Verdict};
use crate::sync::thread;
use crate::wait::Deadline;

/// The letters whose verdicts are carried out together.
const BATCH: usize = 64;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

pub(super) fn sift(
    broker: &Broker,
    judge: &mut dyn FnMut(&Record) -> Verdict,
) -> Result<(), StoreError> {
    let mut publisher = connect_alone(broker)?;
    let sifted = sift_with(broker, &mut publisher, judge);
    // After a close alone they return too, but perhaps not before the next reader looks.
    let all_back = BasicNackOptions { multiple: true, requeue: true };
    _ = broker.ask(publisher.link.channel.basic_nack(0, all_back));
    broker.hang_up(publisher.link);
    sifted
}

/// The broker lets one connection at a time have an exclusive queue, and deletes it with that.
fn connect_alone(broker: &Broker) -> Result<Publisher, StoreError> {
    let give_up_at = Deadline::after(ANSWER_LIMIT);
    loop {
        let reader = Publisher::connect(broker, "dead letter reader")?;
        let (lock, options) = (broker.queues.dead_letter_lock(), QueueDeclareOptions::exclusive());
        let locking = reader.link.channel.queue_declare(lock.into(), options, Default::default());
        let Err(error) = broker.ask(locking) else { return Ok(reader) };
        broker.hang_up(reader.link);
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
    broker.declare(&publisher.link, Shelf::Dead)?;
    let (channel, queue) = (publisher.link.channel.clone(), broker.queues.name(Shelf::Dead));
    // It only falls: a letter that is resent may die again meanwhile.
    let mut unseen = u32::MAX;
    while unseen > 0 {
        let (mut resent, mut removed) = (Vec::new(), Vec::new());
        while unseen > 0 && removed.len() < BATCH {
            let fetch = channel.basic_get(queue.as_str().into(), BasicGetOptions::default());
            let Some(letter) = broker.ask(fetch)? else {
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
        broker.ask(try_join_all(removed.into_iter().map(ack)))?;
    }
    Ok(())
}
