//! The queues of one store, and their arguments.
//!
//! A broker refuses to declare an existing queue with different arguments. So the arguments depend
//! on no setting, and must stay the same in every later version.

use std::time::Duration;

use lapin::types::{AMQPValue, FieldTable};

use crate::overflow::store::interface::Shelf;

/// The longest name for the main queue. AMQP allows 255 bytes, and the other queues add a suffix.
pub(super) const LONGEST_NAME: usize = 240;

#[derive(Clone, Debug)]
pub(super) struct Queues {
    /// The name of the main queue, from which the other names are derived.
    pub(super) ready: String,
}

/// `delay` in milliseconds, rounded up.
pub(super) fn millis(delay: Duration) -> u128 {
    delay.as_nanos().div_ceil(1_000_000)
}

impl Queues {
    /// The name of the queue for `shelf`. Only the message at the head of a queue can expire, so a
    /// long delay would hold up shorter ones behind it. Delays are therefore split into one queue
    /// for each power of two, where no retry is held up for longer than its own delay.
    pub(super) fn name(&self, shelf: Shelf) -> String {
        let ready = &self.ready;
        match shelf {
            Shelf::Later(delay) if !delay.is_zero() => {
                format!("{ready}.retry.{}", millis(delay).ilog2())
            }
            Shelf::Ready | Shelf::Later(_) => ready.clone(),
            Shelf::Dead => format!("{ready}.dead"),
        }
    }

    pub(super) fn dead_letter_lock(&self) -> String {
        self.name(Shelf::Dead) + ".lock"
    }

    pub(super) fn arguments(&self, shelf: Shelf) -> FieldTable {
        let mut arguments = FieldTable::default();
        let mut set = |name: &str, value| _ = arguments.insert(name.into(), value);
        let text = |value: &str| AMQPValue::LongString(value.into());

        // Replicated, and synced to disk before the confirm.
        set("x-queue-type", text("quorum"));
        // If an operator limits the length, refuse new messages. The default would drop the oldest.
        set("x-overflow", text("reject-publish"));
        // By default 4.x drops a message after 20 deliveries. With -1, 3.10 drops it after one.
        set("x-delivery-limit", AMQPValue::LongInt(i32::MAX));
        if matches!(shelf, Shelf::Later(delay) if !delay.is_zero()) {
            set("x-dead-letter-exchange", text(""));
            set("x-dead-letter-routing-key", text(&self.ready));
            set("x-dead-letter-strategy", text("at-least-once"));
        }
        arguments
    }
}
