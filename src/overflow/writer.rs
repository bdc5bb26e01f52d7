//! The thread that moves the outbox to the store, a group at a time.
//!
//! It never waits for a group to fill: one forms while the last is being written.

use std::iter;
use std::time::Duration;

use super::codec::Storable;
use super::layer::{Clerk, Layer};
use super::outbox::Stage;
use super::pause::Pause;
use super::store::{Record, Shelf, StoreError, StoreErrorKind};
use crate::wait::Deadline;

const LARGEST_GROUP: usize = 1024;
/// How long new writes wait after a group that went back to its senders. A store that has failed
/// may log in or open its file again for each call.
const REST: Duration = Duration::from_millis(50);

pub(super) struct Writer<'layer, J> {
    layer: &'layer Layer<J>,
    /// Writes from this serial on have not been tried. Those before it have had a setback.
    untried: u64,
    /// Setbacks are retried in rotation, and in smaller groups while they fail, so that one which
    /// the store will never take holds up no other.
    next_retry: u64,
    retry_size: usize,
    pause: Pause,
    /// Whether untried writes must wait out the pause too.
    store_is_away: bool,
    rest_end: Option<Deadline>,
}

impl<'layer, J: Storable> Writer<'layer, J> {
    pub(super) fn run(layer: &'layer Layer<J>) {
        let mut writer = Self {
            layer,
            untried: 0,
            next_retry: 0,
            retry_size: LARGEST_GROUP,
            pause: Pause::default(),
            store_is_away: false,
            rest_end: None,
        };
        while layer.outbox.stage() < Stage::Closed {
            let pause_end = writer.pause.end();
            let retried = pause_end.is_none() && writer.retry();
            writer.rest_end.take_if(|end| end.has_passed());
            let must_wait =
                writer.rest_end.is_some() || writer.store_is_away && writer.pause.end().is_some();
            let wrote = !must_wait && writer.write_untried();
            if !retried && !wrote {
                let next_try = pause_end.into_iter().chain(writer.rest_end).min();
                layer.writer_bell.wait(next_try.unwrap_or(Deadline::Never));
            }
        }
    }

    fn write_untried(&mut self) -> bool {
        let (serials, records) = self.layer.outbox.group(self.untried..u64::MAX, LARGEST_GROUP);
        let Some(last) = serials.last() else { return false };
        self.untried = last + 1;
        if !self.write(serials, &records) && self.pause.end().is_none() {
            self.pause.lengthen();
        }
        true
    }

    fn retry(&mut self) -> bool {
        let group_from = |first| self.layer.outbox.group(first..self.untried, self.retry_size);
        let groups = [self.next_retry, 0].into_iter().map(group_from);
        let Some((serials, records)) = { groups }.find(|(serials, _)| !serials.is_empty()) else {
            return false;
        };
        self.next_retry = serials[serials.len() - 1] + 1;
        if self.write(serials, &records) {
            self.retry_size = LARGEST_GROUP.min(2 * self.retry_size);
            self.pause = Pause::default();
        } else {
            if !self.store_is_away {
                self.retry_size = records.len().div_ceil(2);
            }
            self.pause.lengthen();
        }
        true
    }

    /// Returns false if any of the writes must be tried again.
    fn write(&mut self, serials: Vec<u64>, records: &[Record]) -> bool {
        let layer = self.layer;
        let (answers, missing) = match layer.ask(|store| Ok(store.put(records))) {
            Ok(answers) => {
                (answers, StoreError::new(StoreErrorKind::Io, "the store gave no answer"))
            }
            Err(panic) => (Vec::new(), panic),
        };
        let answers: Vec<_> =
            answers.into_iter().chain(iter::repeat(Err(missing))).take(records.len()).collect();

        for (record, _) in records.iter().zip(&answers).filter(|(_, answer)| answer.is_ok()) {
            let tally = match record.shelf {
                Shelf::Ready => &layer.tallies.stored,
                Shelf::Later(_) => &layer.tallies.retried,
                Shelf::Dead => &layer.tallies.dead_lettered,
            };
            tally.add_one();
        }
        let error = answers.iter().find_map(|answer| answer.clone().err());
        self.store_is_away = error.as_ref().is_some_and(StoreError::is_passing);
        // One good group says nothing of the writes that still wait for another try.
        if error.is_some() || !layer.outbox.has_others_before(self.untried, &serials) {
            layer.note_error(Clerk::Writer, error);
        }

        let has_failed = answers.iter().all(Result::is_err);
        let has_setback = layer.outbox.conclude(serials.into_iter().zip(answers));
        self.rest_end = (has_failed && !has_setback).then(|| Deadline::after(REST));
        layer.reader_bell.ring();
        layer.progress.fence_and_wake_all();
        !has_setback
    }
}
