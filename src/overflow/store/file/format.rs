//! The format of a store's file. Every later version of the library must still be able to read it.
//!
//! Four redb tables map a `u64` to bytes:
//!
//! | table | key | value |
//! |---|---|---|
//! | `ctlpool` | 0 | the format version, one byte |
//! | `ready`, `dead` | a serial number | a record |
//! | `later` | when it is due, in nanoseconds of Unix time | a record |
//!
//! A record is the version (1 byte), the id (16), the number of failures (4), the length of the
//! reason (4), the reason in UTF-8, and the body. Numbers are big-endian.

use redb::TableDefinition;

use crate::overflow::store::id::JobId;
use crate::overflow::store::interface::{Record, Shelf};

pub(super) const VERSION: u8 = 1;

pub(super) type Table = TableDefinition<'static, u64, &'static [u8]>;

pub(super) const META: Table = Table::new("ctlpool");
pub(super) const READY: Table = Table::new("ready");
pub(super) const LATER: Table = Table::new("later");
pub(super) const DEAD: Table = Table::new("dead");

pub(super) fn table_of(shelf: Shelf) -> Table {
    match shelf {
        Shelf::Ready => READY,
        Shelf::Later(_) => LATER,
        Shelf::Dead => DEAD,
    }
}

pub(super) fn encode(Record { id, body, failures, reason, .. }: &Record) -> Vec<u8> {
    let (id, reason_length) = (u128::from(*id).to_be_bytes(), (reason.len() as u32).to_be_bytes());
    [&[VERSION][..], &id, &failures.to_be_bytes(), &reason_length, reason.as_bytes(), body].concat()
}

/// Reads only the id of an encoded record.
pub(super) fn id_in(record: &[u8]) -> Option<JobId> {
    Some(u128::from_be_bytes(*record.strip_prefix(&[VERSION])?.first_chunk()?).into())
}

pub(super) fn decode(bytes: &[u8], shelf: Shelf) -> Option<Record> {
    let (failures, rest) = bytes.get(1 + size_of::<JobId>()..)?.split_first_chunk()?;
    let (reason_length, rest) = rest.split_first_chunk()?;
    let (reason, body) = rest.split_at_checked(u32::from_be_bytes(*reason_length) as usize)?;
    Some(Record {
        id: id_in(bytes)?,
        body: body.into(),
        failures: u32::from_be_bytes(*failures),
        reason: str::from_utf8(reason).ok()?.to_owned(),
        shelf,
    })
}
