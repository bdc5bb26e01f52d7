//! Reading the queue of dead letters. AMQP cannot browse, so each letter is fetched, and those that
//! are kept go back at the end.

use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicGetOptions, BasicNackOptions};

use super::broker::{ANSWER_LIMIT, Broker};
use super::message;
use super::publisher::Publisher;
use crate::overflow::store::{Record, Shelf, StoreError, Verdict};

/// The letters whose verdicts are carried out together.
const BATCH: usize = 64;

pub(super) fn sift(
    broker: &Broker,
    judge: &mut dyn FnMut(&Record) -> Verdict,
) -> Result<(), StoreError> {
    let mut publisher = Publisher::connect(broker, "dead letter reader")?;
    let sifted = sift_with(broker, &mut publisher, judge);
    // After a close alone they return too, but perhaps not before the next reader looks.
    let all_back = BasicNackOptions { multiple: true, requeue: true };
    _ = broker.ask(publisher.link.channel.basic_nack(0, all_back));
    broker.hang_up(publisher.link);
    sifted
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
        publisher.publish(broker, &resent, ANSWER_LIMIT)?.into_iter().collect::<Result<(), _>>()?;
        let ack = |tag| channel.basic_ack(tag, BasicAckOptions::default());
        broker.ask(try_join_all(removed.into_iter().map(ack)))?;
    }
    Ok(())
}
