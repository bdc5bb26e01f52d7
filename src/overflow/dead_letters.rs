//! Jobs that have used up their attempts.

use std::sync::Arc;

use super::codec::Storable;
use super::handle::OverflowHandle;
use super::id::JobId;
use super::store::{Record, StoreError, Verdict};

/// A job that has used up its [attempts](super::OverflowBuilder::attempts).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The job's id.
    pub id: JobId,
    /// The bytes that were first stored, whether or not they decode.
    pub body: Arc<[u8]>,
    /// How many attempts failed.
    pub attempts: u32,
    /// The last one's error or panic, cut to 4 KiB.
    pub reason: String,
}

impl DeadLetter {
    fn of(record: &Record) -> Self {
        let Record { id, body, failures, reason, .. } = record.clone();
        Self { id, body, attempts: failures, reason }
    }
}

impl<J: Storable> OverflowHandle<J> {
    /// Lists dead letters, up to `most`. They stay in the store. A file lists the oldest
    /// first; RabbitMQ keeps no order.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn dead_letters(&self, most: usize) -> Result<Vec<DeadLetter>, StoreError> {
        let mut letters = Vec::new();
        self.layer.store.sift_dead_letters(&mut |record| {
            if letters.len() == most {
                return Verdict::Stop;
            }
            letters.push(DeadLetter::of(record));
            Verdict::Keep
        })?;
        Ok(letters)
    }

    /// Sends the `chosen` dead letters again, under their ids and with all their attempts. Returns
    /// how many there were.
    ///
    /// # Errors
    ///
    /// If the store fails. Each letter has then been sent, or is still there, or both.
    pub fn resend_dead_letters(
        &self,
        chosen: impl FnMut(&DeadLetter) -> bool,
    ) -> Result<usize, StoreError> {
        let resent = self.pass_verdict(Verdict::Resend, chosen);
        self.layer.reader_bell.ring();
        resent
    }

    /// Removes the `chosen` dead letters for good. Returns how many there were.
    ///
    /// # Errors
    ///
    /// If the store fails. Some of them may then be gone.
    pub fn delete_dead_letters(
        &self,
        chosen: impl FnMut(&DeadLetter) -> bool,
    ) -> Result<usize, StoreError> {
        self.pass_verdict(Verdict::Delete, chosen)
    }

    fn pass_verdict(
        &self,
        verdict: Verdict,
        mut chosen: impl FnMut(&DeadLetter) -> bool,
    ) -> Result<usize, StoreError> {
        let mut count = 0;
        self.layer.store.sift_dead_letters(&mut |record| {
            let is_chosen = chosen(&DeadLetter::of(record));
            count += usize::from(is_chosen);
            if is_chosen { verdict } else { Verdict::Keep }
        })?;
        Ok(count)
    }
}
