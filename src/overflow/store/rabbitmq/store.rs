//! Implements `Store`. It keeps one publisher and one consumer, and replaces each when it fails.

use std::collections::HashMap;
use std::fmt;
use std::task::Waker;
use std::time::Duration;

use super::broker::Broker;
use super::consumer::Consumer;
use super::dead_letters;
use super::publisher::Publisher;
use crate::overflow::store::interface::{Record, Shelf, Store, StoreError, Taken, Verdict};
use crate::sync::{Mutex, lock};

const LEAST_PREFETCH: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct ConsumerSettings {
    pub(super) prefetch: Option<u16>,
    pub(super) ack_limit: Duration,
}

#[derive(Default)]
struct ConsumerState {
    consumer: Option<Consumer>,
    /// The highest tag handed out so far, after which the next consumer's tags start.
    last_tag: u64,
}

/// A store in a RabbitMQ queue, whose jobs any number of processes share. It needs the feature
/// `rabbitmq`.
///
/// ```no_run
/// use ctlpool::overflow::RabbitMq;
///
/// let pool = ctlpool::ThreadPool::fixed(50)?;
/// let store = RabbitMq::connect("amqps://app:secret@broker.example.com/%2f", "emails")?;
/// let emails = pool.overflow_to(store).start(|address: &String, _| {
///     println!("writing to {address}");
///     Ok(())
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "AMQP")]
pub struct RabbitMq {
    consuming: ConsumerSettings,
    publisher: Mutex<Option<Publisher>>,
    consumer_state: Mutex<ConsumerState>,
    broker: Broker,
}

impl RabbitMq {
    pub(super) fn open(broker: Broker, consuming: ConsumerSettings) -> Result<Self, StoreError> {
        let publisher = match Self::connect_publisher(&broker) {
            Err(error) if error.is_transient() => None,
            connected => Some(connected?),
        };
        Ok(Self {
            consuming,
            publisher: Mutex::new(publisher),
            consumer_state: Mutex::default(),
            broker,
        })
    }

    fn connect_publisher(broker: &Broker) -> Result<Publisher, StoreError> {
        let mut publisher = Publisher::connect(broker, "publisher")?;
        publisher.declare(broker, Shelf::Ready)?;
        publisher.declare(broker, Shelf::Dead)?;
        Ok(publisher)
    }

    /// Runs `work` with the publisher, connecting first if need be. If `work` fails, the publisher
    /// is dropped, so the next call reconnects.
    fn with_publisher<R>(
        &self,
        work: impl FnOnce(&mut Publisher) -> Result<R, StoreError>,
    ) -> Result<R, StoreError> {
        // The publisher is taken out of the mutex while it is in use, so that `close` need not wait
        // for it.
        let kept =
            lock(&self.publisher).take().filter(|kept| kept.amqp.channel.status().connected());
        let mut publisher = kept.map_or_else(|| Self::connect_publisher(&self.broker), Ok)?;
        let result = work(&mut publisher)?;
        *lock(&self.publisher) = Some(publisher);
        Ok(result)
    }

    fn publish(&self, records: &[Record]) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        // A retry queue that cannot be declared must fail only its own records.
        let mut declarations = HashMap::new();
        let mut answers = Vec::new();
        for &Record { shelf, .. } in records {
            let declare =
                || self.with_publisher(|publisher| publisher.declare(&self.broker, shelf));
            match declarations.entry(self.broker.queues.name(shelf)).or_insert_with(declare) {
                Err(error) if error.is_transient() => return Err(error.clone()),
                declared => answers.push(declared.clone()),
            }
        }
        let (answers_due, routable): (Vec<_>, Vec<_>) =
            answers.iter_mut().zip(records).filter(|(answer, _)| answer.is_ok()).unzip();
        if !routable.is_empty() {
            // There is no time limit, since a broker with a memory alarm holds the messages until
            // it recovers.
            let confirms = self.with_publisher(|publisher| {
                publisher.publish(&self.broker, routable.into_iter(), Duration::MAX)
            })?;
            answers_due.into_iter().zip(confirms).for_each(|(answer, confirm)| *answer = confirm);
        }
        Ok(answers)
    }

    /// Runs `work` with the consumer, if there is one. If `work` fails, the consumer is dropped,
    /// and the broker requeues every delivery that it held.
    fn with_consumer(
        &self,
        work: impl FnOnce(&mut Consumer) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let consumer = &mut lock(&self.consumer_state).consumer;
        consumer.as_mut().map_or(Ok(()), work).inspect_err(|_| *consumer = None)
    }
}

impl Store for RabbitMq {
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>> {
        self.publish(records).unwrap_or_else(|error| vec![Err(error); records.len()])
    }

    fn take(&self, workers: usize, waker: &Waker) -> Result<Taken, StoreError> {
        let state = &mut *lock(&self.consumer_state);
        let mut consumer = state.consumer.take().map_or_else(
            || {
                let by_default = (4 * workers).max(LEAST_PREFETCH).try_into().unwrap_or(u16::MAX);
                Consumer::connect(
                    &self.broker,
                    self.consuming.prefetch.unwrap_or(by_default),
                    state.last_tag,
                )
            },
            Ok,
        )?;
        let deliveries = consumer.take(&self.broker, self.consuming.ack_limit / 2, waker)?;
        state.last_tag = deliveries.last().map_or(state.last_tag, |last| last.tag);
        state.consumer = Some(consumer);
        Ok(Taken { deliveries, next_due_in: None })
    }

    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError> {
        self.with_consumer(|consumer| consumer.settle(&self.broker, done, unstarted))
    }

    fn sift_dead_letters(
        &self,
        judge: &mut dyn FnMut(&Record) -> Verdict,
    ) -> Result<(), StoreError> {
        dead_letters::sift(&self.broker, judge)
    }

    fn stop_deliveries(&self) {
        _ = self.with_consumer(|consumer| consumer.cancel(&self.broker));
    }

    fn close(&self) {
        let consumer = lock(&self.consumer_state).consumer.take().map(|consumer| consumer.amqp);
        let publisher = lock(&self.publisher).take().map(|publisher| publisher.amqp);
        consumer.into_iter().chain(publisher).for_each(|amqp| self.broker.disconnect(amqp));
        self.broker.close();
    }
}

impl Drop for RabbitMq {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for RabbitMq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RabbitMq({})", self.broker)
    }
}
