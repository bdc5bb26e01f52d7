//! Encodes jobs as JSON, and decodes them.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::unstored::Cause;
use crate::unwind::catch_message;

/// The longest JSON that is ever stored. It is the largest message that RabbitMQ 4 accepts by
/// default.
pub(super) const LARGEST_JOB: usize = 16 << 20;

/// A type whose values can overflow to a store. Every serde type that is `Send + 'static` is one.
pub trait Storable: Serialize + DeserializeOwned + Send + 'static {}

impl<J: Serialize + DeserializeOwned + Send + 'static> Storable for J {}

/// A buffer whose writes fail as soon as it would grow past `limit` bytes.
struct LimitedWriter {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for LimitedWriter {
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

/// Encodes `job` in at most `limit` bytes, and checks that the result decodes again.
pub(super) fn encode<J: Storable>(job: &J, limit: usize) -> Result<Arc<[u8]>, Cause> {
    let mut json = LimitedWriter { bytes: Vec::with_capacity(512), limit };
    let round_trip = || {
        serde_json::to_writer(&mut json, job)?;
        // Some values do not read back: a NaN is written as `null`, for example. Check now, while
        // the error can still reach the sender.
        serde_json::from_slice::<J>(&json.bytes).map(drop)
    };
    match catch_message(round_trip).map_err(Cause::NotJson)? {
        Ok(()) => Ok(json.bytes.into()),
        Err(error) if error.is_io() => Err(Cause::TooLarge(limit)),
        Err(error) => Err(Cause::NotJson(error.to_string())),
    }
}

/// Decodes a job. The error says why it could not, which may be a panic in the job's `Deserialize`.
pub(super) fn decode<J: Storable>(body: &[u8]) -> Result<J, String> {
    // This honours a byte order mark, which publishers on Windows tend to add.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(body);
    if is_malformed {
        return Err(format!("it is not {} text", encoding.name()));
    }
    catch_message(|| serde_json::from_str(&text))?.map_err(|error| error.to_string())
}
