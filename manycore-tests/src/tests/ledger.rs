//! Records what becomes of each task. It takes no simulated steps, so it orders no threads.

use std::sync::{Arc, Mutex};

use crate::machine::{self, Time};
use crate::task::Job;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Record {
    pub(super) is_refused: bool,
    /// Its place among the starts of all tasks.
    pub(super) start: Option<usize>,
    runs: u32,
    drops: u32,
}

#[derive(Default)]
struct Records {
    by_submitter: Vec<Vec<Record>>,
    starts: usize,
}

#[derive(Clone)]
pub(super) struct Ledger(Arc<Mutex<Records>>);

/// A job that reports its run and its drop.
pub(super) struct Tracked {
    ledger: Ledger,
    /// Its submitter, and its place among that submitter's tasks.
    pub(super) id: (usize, usize),
    length: Time,
}

impl Ledger {
    pub(super) fn new(submitters: usize) -> Self {
        let by_submitter = vec![Vec::new(); submitters];
        Self(Arc::new(Mutex::new(Records { by_submitter, starts: 0 })))
    }

    pub(super) fn task(&self, submitter: usize, length: Time) -> Tracked {
        let records = &mut self.0.lock().unwrap().by_submitter[submitter];
        records.push(Record::default());
        Tracked { ledger: self.clone(), id: (submitter, records.len() - 1), length }
    }

    pub(super) fn record(&self, (submitter, index): (usize, usize)) -> Record {
        self.0.lock().unwrap().by_submitter[submitter][index]
    }

    pub(super) fn count(&self, matches: impl Fn(&Record) -> bool) -> u64 {
        let records = self.0.lock().unwrap();
        records.by_submitter.iter().flatten().filter(|record| matches(record)).count() as u64
    }

    /// Each task must have been dropped once, and have run once at most.
    pub(super) fn check_each_ended_once(&self) {
        for (submitter, records) in self.0.lock().unwrap().by_submitter.iter().enumerate() {
            for (index, record) in records.iter().enumerate() {
                let is_right = record.drops == 1 && record.runs <= u32::from(!record.is_refused);
                assert!(is_right, "task {index} of submitter {submitter}: {record:?}");
            }
        }
    }

    /// Tasks leave the queue in their submitter's order. So when one starts, each earlier one that
    /// has yet to start is held by another worker.
    pub(super) fn check_order(&self, workers: usize) {
        for (submitter, records) in self.0.lock().unwrap().by_submitter.iter().enumerate() {
            let mut earlier = Vec::new();
            for start in records.iter().filter_map(|record| record.start) {
                let place = earlier.partition_point(|&other| other < start);
                let overtaken = earlier.len() - place;
                assert!(overtaken < workers, "a task of {submitter} overtook {overtaken} others");
                earlier.insert(place, start);
            }
        }
    }
}

impl Tracked {
    pub(super) fn note_refusal(self) {
        self.update(|record, _| record.is_refused = true);
    }

    fn update(&self, change: impl FnOnce(&mut Record, &mut usize)) {
        // A failed check poisons the lock, and its message is the one to show.
        if let Ok(mut records) = self.ledger.0.lock() {
            let Records { by_submitter, starts } = &mut *records;
            change(&mut by_submitter[self.id.0][self.id.1], starts);
        }
    }
}

impl Job for Tracked {
    type Output = ();

    fn run(self) {
        self.update(|record, starts| {
            (record.start, record.runs) = (Some(*starts), record.runs + 1);
            *starts += 1;
        });
        machine::work(self.length);
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.update(|record, _| record.drops += 1);
    }
}
