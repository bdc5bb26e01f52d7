//! Jobs as JSON.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::unstored::Cause;
use crate::unwind::catch_message;

/// What RabbitMQ 4 accepts by default.
pub(super) const LARGEST_JOB: usize = 16 << 20;

/// A type whose values can overflow to a store. Every serde type that is `Send + 'static` is one.
pub trait Storable: Serialize + DeserializeOwned + Send + 'static {}

impl<J: Serialize + DeserializeOwned + Send + 'static> Storable for J {}

/// Gives up as soon as it would pass the limit.
struct Limited {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Limited {
    #[inline]
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        if more.len() > self.limit - self.bytes.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn encode<J: Storable>(job: &J, limit: usize) -> Result<Arc<[u8]>, Cause> {
    let mut json = Limited { bytes: Vec::with_capacity(512), limit };
    let round_trip = || {
        serde_json::to_writer(&mut json, job)?;
        // A NaN is written as `null`, for one. Now the sender can still be told.
        serde_json::from_slice::<J>(&json.bytes).map(drop)
    };
    match catch_message(round_trip).map_err(Cause::NotJson)? {
        Ok(()) => Ok(json.bytes.into()),
        Err(error) if error.is_io() => Err(Cause::TooLarge(limit)),
        Err(error) => Err(Cause::NotJson(error.to_string())),
    }
}

pub(super) fn decode<J: Storable>(body: &[u8]) -> Result<J, String> {
    // This honours a byte order mark, which publishers on Windows tend to add.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(body);
    if is_malformed {
        return Err(format!("it is not {} text", encoding.name()));
    }
    catch_message(|| serde_json::from_str(&text))?.map_err(|error| error.to_string())
}
