//! How long each access holds up a core.
//!
//! An access takes effect at the moment when it asks for its line, and the core pays afterwards. So
//! memory is sequentially consistent, and the buffers here decide only the time.

use std::collections::VecDeque;
use std::ptr;

use super::access::{Access, Kind, Site};
use super::costs::{FILL_BUFFERS, GRACE, HIT, LOCKED, STORE_BUFFER_ENTRIES, Time};
use super::directory::{Directory, LineId, Right};
use super::prefetcher::Prefetcher;

/// An address, with its line to tell it from an earlier use of the same memory.
type Word = (LineId, usize);

/// A line that is on its way to this core, or has only just come.
#[derive(Clone, Copy)]
struct Fill {
    line: LineId,
    right: Right,
    arrival: Time,
}

pub(super) struct Core {
    index: usize,
    fills: Vec<Fill>,
    /// The store buffer: each store, and when it reaches the cache. They do so in order.
    stores: VecDeque<(Word, Time)>,
    /// The sites of the loads since the last step of another kind, and what each read last.
    recent_loads: Vec<(Site, Word)>,
    /// When the last of the overlapped loads has its line.
    loads_done: Time,
    prefetcher: Prefetcher,
}

impl Core {
    pub(super) fn new(index: usize) -> Self {
        Self {
            index,
            fills: Vec::new(),
            stores: VecDeque::new(),
            recent_loads: Vec::new(),
            loads_done: 0,
            prefetcher: Prefetcher::default(),
        }
    }

    /// Returns when all loads so far have their values.
    #[inline]
    pub(super) fn finish_loads(&mut self, now: Time) -> Time {
        self.recent_loads.clear();
        now.max(self.loads_done)
    }

    pub(super) fn loads_done(&self) -> Time {
        self.loads_done
    }

    /// Returns when all loads and stores so far are done.
    pub(super) fn drain(&mut self, now: Time) -> Time {
        self.finish_loads(now).max(self.stores_done())
    }

    /// Returns when an access of this kind can ask for its line.
    #[inline]
    pub(super) fn ready_for(&mut self, kind: Kind, now: Time) -> Time {
        match kind {
            Kind::Load | Kind::Plain | Kind::Prefetch => now,
            Kind::Store => self.finish_loads(now),
            Kind::Locked => self.drain(now),
        }
    }

    /// Makes an access to `line`, which the core `holds` with the right that it needs, or not.
    /// Returns when the core can go on.
    #[inline]
    pub(super) fn access(
        &mut self,
        Access { address, kind, site }: Access,
        (line, holds): (LineId, bool),
        directory: &mut Directory,
        mut now: Time,
    ) -> Time {
        self.fills.retain(|fill| fill.arrival + LOCKED + GRACE > now);
        let (word, right) = ((line, address), kind.needs());
        // Loads and stores can use a line in passing, although another core is next in turn.
        let fill = self.fills.iter().rfind(|fill| fill.line == line && fill.right >= right);
        let fill = fill.copied().filter(|_| holds || kind != Kind::Locked);
        let arrival = match fill {
            Some(fill) => fill.arrival,
            None if holds => now,
            None => {
                now = self.free_fill_buffer_at(now);
                self.fetch(line, right, directory, now)
            }
        };
        if kind != Kind::Prefetch {
            self.prefetch_ahead(site, line, right, directory, now);
        }
        HIT + match kind {
            Kind::Prefetch => now,
            Kind::Plain if fill.is_some() => now,
            Kind::Load | Kind::Plain => self.load(site, word, arrival, now),
            Kind::Store => {
                let commit = arrival.max(now).max(self.stores_done());
                directory.hold(line, commit);
                self.buffer_store(word, commit, now)
            }
            Kind::Locked => {
                let done = arrival.max(now) + LOCKED;
                directory.hold(line, done);
                done
            }
        }
    }

    /// The facade cannot see which loads depend on which. A load counts as independent if it is
    /// part of a scan: its site has just read another address, with only loads in between.
    #[inline]
    fn load(&mut self, site: Site, word: Word, arrival: Time, now: Time) -> Time {
        let is_scan = match self.recent_loads.iter_mut().find(|load| ptr::eq(load.0, site)) {
            Some((_, last)) => std::mem::replace(last, word) != word,
            None => {
                self.recent_loads.push((site, word));
                false
            }
        };
        let is_forwarded = || self.stores.iter().any(|store| store.0 == word && store.1 > now);
        if arrival <= now || is_forwarded() {
            now
        } else if is_scan {
            self.loads_done = self.loads_done.max(arrival);
            now
        } else {
            arrival
        }
    }

    /// Returns when the buffer has room for the store.
    fn buffer_store(&mut self, word: Word, commit: Time, now: Time) -> Time {
        let is_full = self.stores.len() == STORE_BUFFER_ENTRIES;
        let oldest = if is_full { self.stores.pop_front() } else { None };
        self.stores.push_back((word, commit));
        oldest.map_or(now, |(_, commit)| now.max(commit))
    }

    fn stores_done(&self) -> Time {
        self.stores.back().map_or(0, |store| store.1)
    }

    fn free_fill_buffer_at(&self, now: Time) -> Time {
        let arrivals = || self.fills.iter().map(|fill| fill.arrival).filter(|&time| time > now);
        arrivals().min().filter(|_| arrivals().count() >= FILL_BUFFERS).unwrap_or(now)
    }

    fn fetch(&mut self, line: LineId, right: Right, directory: &mut Directory, now: Time) -> Time {
        let arrival = directory.request(line, self.index, right, now);
        self.fills.push(Fill { line, right, arrival });
        arrival
    }

    #[inline]
    fn prefetch_ahead(
        &mut self,
        site: Site,
        line: LineId,
        right: Right,
        directory: &mut Directory,
        now: Time,
    ) {
        let Some(lines) = self.prefetcher.predict(site, line) else { return };
        for line in lines {
            if self.fills.len() < FILL_BUFFERS && directory.would_miss(line, self.index, right) {
                self.fetch(line, right, directory, now);
            }
        }
    }
}
