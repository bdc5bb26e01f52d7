//! Converts between records and AMQP messages. The body is the job's JSON, and every property is
//! optional.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use uuid::Uuid;

use super::queues::millis;
use crate::overflow::store::id::JobId;
use crate::overflow::store::interface::{Record, Shelf};

const FORMAT: &str = "ctlpool-format";
const FAILURES: &str = "ctlpool-failures";
const REASON: &str = "ctlpool-reason";

const FORMAT_VERSION: i32 = 1;
const PERSISTENT: u8 = 2;

pub(super) fn properties_of(record: &Record) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(FORMAT.into(), AMQPValue::LongInt(FORMAT_VERSION));
    if record.failures > 0 {
        headers.insert(FAILURES.into(), AMQPValue::LongLongInt(record.failures.into()));
        headers.insert(REASON.into(), AMQPValue::LongString(record.reason.as_str().into()));
    }
    let properties = BasicProperties::default()
        .with_content_type("application/json".into())
        .with_delivery_mode(PERSISTENT)
        .with_message_id(record.id.to_string().into())
        .with_headers(headers);
    match record.shelf {
        Shelf::Later(delay) if !delay.is_zero() => {
            properties.with_expiration(millis(delay).to_string().into())
        }
        _ => properties,
    }
}

pub(super) fn record_of(message: &lapin::message::Delivery, shelf: Shelf) -> Record {
    let headers = message.properties.headers().as_ref();
    let header = |name: &str| headers?.inner().get(name);
    // Another client that has forwarded the message may have changed the width of the integer.
    let failures = header(FAILURES).and_then(|value| match *value {
        AMQPValue::LongLongInt(count) => count.try_into().ok(),
        AMQPValue::LongInt(count) => count.try_into().ok(),
        AMQPValue::ShortInt(count) => count.try_into().ok(),
        AMQPValue::ShortShortInt(count) => count.try_into().ok(),
        _ => None,
    });
    Record {
        id: id_of(message.properties.message_id().as_ref().map_or("", |id| id.as_str()).as_bytes()),
        body: message.data.as_slice().into(),
        failures: failures.unwrap_or(0),
        reason: header(REASON)
            .and_then(AMQPValue::as_long_string)
            .map(ToString::to_string)
            .unwrap_or_default(),
        shelf,
    }
}

/// The job id for an AMQP `message_id`: itself if it is a UUID, random if it is empty, and
/// otherwise its version 5 UUID.
pub(super) fn id_of(message_id: &[u8]) -> JobId {
    let id = match message_id {
        // Not a hash of the body, which would make two equal jobs look like duplicates.
        [] => Uuid::new_v4(),
        name => {
            Uuid::try_parse_ascii(name).unwrap_or_else(|_| Uuid::new_v5(&Uuid::NAMESPACE_OID, name))
        }
    };
    id.as_u128().into()
}
