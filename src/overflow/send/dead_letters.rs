//! Lists, resends and deletes dead letters: jobs that have used up their attempts.

use std::sync::Arc;

use super::handle::OverflowHandle;
use crate::overflow::codec::Storable;
use crate::overflow::store::{JobId, Record, StoreError, Verdict};

/// A job that has used up its [attempts](crate::overflow::OverflowBuilder::attempts).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The job's id.
    pub id: JobId,
    /// The bytes that were first stored, whether or not they decode.
    pub body: Arc<[u8]>,
    /// How many attempts failed.
    pub attempts: u32,
    /// The error or panic message of the last attempt, cut to 4 KiB.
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

    /// Sends again the dead letters for which `chosen` returns true. Each keeps its id, and its
    /// count of attempts starts afresh. Returns how many were chosen.
    ///
    /// # Errors
    ///
    /// If the store fails. Each chosen job has then been sent again, or is still a dead letter, or
    /// both.
    pub fn resend_dead_letters(
        &self,
        chosen: impl FnMut(&DeadLetter) -> bool,
    ) -> Result<usize, StoreError> {
        let resent = self.apply_verdict(Verdict::Resend, chosen);
        self.layer.reader_wakeup.notify();
        resent
    }

    /// Permanently removes the dead letters for which `chosen` returns true. Returns how many were
    /// chosen.
    ///
    /// # Errors
    ///
    /// If the store fails. Some of them may then be gone.
    pub fn delete_dead_letters(
        &self,
        chosen: impl FnMut(&DeadLetter) -> bool,
    ) -> Result<usize, StoreError> {
        self.apply_verdict(Verdict::Delete, chosen)
    }

    /// Applies `verdict` to the chosen dead letters and keeps the rest. Returns how many were
    /// chosen.
    fn apply_verdict(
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
