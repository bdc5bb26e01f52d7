//! Which thread runs on which core, and which of them the simulation advances next.
//!
//! Each thread has a clock, and the one that is furthest behind goes next. Threads without a core
//! wait in one run queue. They block only on futexes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::costs::{CONTEXT_SWITCH, NS, TIMER_SLACK, Time, WAKE_CALL, WAKE_DELAY, jitter};
use super::settings::Settings;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    Runnable,
    /// On the futex at this address.
    Blocked(usize),
    Finished,
}

struct Thread {
    state: State,
    clock: Time,
    /// The core that it runs on, or last ran on.
    core: usize,
    slice_end: Time,
    running_since: Time,
    /// The CPU time that it had used by then.
    used: Time,
    /// Tells its one valid event from those that have been overtaken.
    event: u32,
}

/// When a running thread goes on, or a blocked one times out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    time: Time,
    tie_break: u16,
    thread: u16,
    number: u32,
}

pub(super) struct Scheduler {
    settings: Settings,
    threads: Vec<Thread>,
    current: usize,
    /// The thread on each core.
    cores: Vec<Option<usize>>,
    run_queue: VecDeque<usize>,
    events: BinaryHeap<Reverse<Event>>,
    steps: u64,
    next_stall: u64,
    random: fastrand::Rng,
}

impl Scheduler {
    pub(super) fn new(settings: Settings, random: fastrand::Rng) -> Self {
        Self {
            settings,
            threads: Vec::new(),
            current: 0,
            cores: vec![None; settings.cores],
            run_queue: VecDeque::new(),
            events: BinaryHeap::new(),
            steps: 0,
            next_stall: settings.stalls.map_or(u64::MAX, |stalls| stalls.every),
            random,
        }
    }

    pub(super) fn current(&self) -> usize {
        self.current
    }

    pub(super) fn core(&self) -> usize {
        self.threads[self.current].core
    }

    pub(super) fn now(&self) -> Time {
        self.threads.get(self.current).map_or(0, |thread| thread.clock)
    }

    pub(super) fn advance_to(&mut self, time: Time) {
        self.threads[self.current].clock = time;
    }

    pub(super) fn spend(&mut self, cost: Time) {
        self.threads[self.current].clock += jitter(cost, &mut self.random);
    }

    /// The CPU time that all threads but the current one have used up to now.
    pub(super) fn cpu_time_of_others(&self) -> Time {
        let others = self.threads.iter().enumerate().filter(|&(id, _)| id != self.current);
        let used = |thread: &Thread| match thread.state {
            State::Running => thread.used + self.now().saturating_sub(thread.running_since),
            _ => thread.used,
        };
        others.map(|(_, thread)| used(thread)).sum()
    }

    /// Adds a thread, and returns its number.
    pub(super) fn spawn(&mut self) -> usize {
        let (id, clock, state) = (self.threads.len(), self.now(), State::Runnable);
        let thread =
            Thread { state, clock, core: 0, slice_end: 0, running_since: 0, used: 0, event: 0 };
        self.threads.push(thread);
        self.make_runnable(id, clock);
        id
    }

    /// Counts a step, which may be stalled or preempted. Returns false if the thread must suspend
    /// first, as it must if it is more than `lead` ahead of another.
    #[inline]
    pub(super) fn may_step(&mut self, lead: Time) -> bool {
        self.steps += 1;
        if self.steps >= self.next_stall {
            self.stall();
        }
        let thread = &self.threads[self.current];
        let is_due = thread.clock >= thread.slice_end;
        let next = self.events.peek().map_or(Time::MAX, |next| next.0.time);
        let is_ahead = thread.clock > next.saturating_add(if is_due { 0 } else { lead });
        if is_ahead || self.steps > self.settings.step_limit {
            self.book(self.current, self.now());
            return false;
        }
        if is_due {
            self.start_slice(self.current);
            return !self.yield_core();
        }
        true
    }

    /// Hands the core to a thread that waits for one. If so, the caller must suspend.
    pub(super) fn yield_core(&mut self) -> bool {
        let is_wanted = !self.run_queue.is_empty();
        if is_wanted {
            self.leave_core(State::Runnable);
            self.run_queue.push_back(self.current);
        }
        is_wanted
    }

    /// The caller must suspend.
    pub(super) fn block(&mut self, futex: usize, limit: Option<Time>) {
        self.leave_core(State::Blocked(futex));
        if let Some(limit) = limit {
            self.book(self.current, self.now() + limit + TIMER_SLACK);
        }
    }

    /// Wakes the thread that has waited longest on `futex`. Returns false if there is none.
    pub(super) fn wake(&mut self, futex: usize) -> bool {
        let waiters = (0..self.threads.len()).filter(|&id| self.is(id, State::Blocked(futex)));
        let Some(first) = waiters.min_by_key(|&id| self.threads[id].clock) else { return false };
        self.make_runnable(first, self.now());
        self.spend(if self.is(first, State::Running) { WAKE_CALL } else { CONTEXT_SWITCH });
        true
    }

    pub(super) fn finish(&mut self) {
        self.leave_core(State::Finished);
    }

    /// Makes the thread that is furthest behind the current one, or says why none can go on.
    pub(super) fn pick_next(&mut self) -> Result<usize, String> {
        while self.steps <= self.settings.step_limit {
            let Some(Reverse(event)) = self.events.pop() else {
                return Err("deadlock: every thread is blocked".into());
            };
            let id = usize::from(event.thread);
            if self.threads[id].event != event.number {
                continue;
            }
            if self.is(id, State::Running) {
                self.current = id;
                return Ok(id);
            }
            self.make_runnable(id, event.time);
        }
        Err(format!("livelock: no end after {} steps", self.settings.step_limit))
    }

    fn is(&self, id: usize, state: State) -> bool {
        self.threads[id].state == state
    }

    fn book(&mut self, id: usize, time: Time) {
        self.threads[id].event = self.threads[id].event.wrapping_add(1);
        let (thread, number) = (id.try_into().expect("too many threads"), self.threads[id].event);
        self.events.push(Reverse(Event { time, tie_break: self.random.u16(..), thread, number }));
    }

    /// Stalls of every order of magnitude are equally likely.
    #[cold]
    fn stall(&mut self) {
        let stalls = self.settings.stalls.expect("otherwise none is due");
        self.next_stall = self.steps + self.random.u64(1..=2 * stalls.every);
        let longest = stalls.longest >> self.random.u32(..=(stalls.longest / (50 * NS)).ilog2());
        self.threads[self.current].clock += self.random.u64(..=longest);
    }

    fn make_runnable(&mut self, id: usize, time: Time) {
        let thread = &mut self.threads[id];
        (thread.state, thread.clock) = (State::Runnable, thread.clock.max(time));
        // This cancels its time-out.
        thread.event = thread.event.wrapping_add(1);
        let mut candidates = [thread.core].into_iter().chain(0..self.cores.len());
        if let Some(core) = candidates.find(|&core| self.cores[core].is_none()) {
            self.dispatch(id, core, time, WAKE_DELAY);
        } else if self.random.bool() {
            // Linux often lets a thread that has slept preempt one that has not.
            let victim = self.cores[self.random.usize(..self.cores.len())];
            self.threads[victim.expect("no core is idle")].slice_end = time;
            self.run_queue.push_front(id);
        } else {
            self.run_queue.push_back(id);
        }
    }

    fn dispatch(&mut self, id: usize, core: usize, time: Time, delay: Time) {
        self.cores[core] = Some(id);
        let thread = &mut self.threads[id];
        let start = thread.clock.max(time) + jitter(delay, &mut self.random);
        (thread.state, thread.core) = (State::Running, core);
        (thread.clock, thread.running_since) = (start, start);
        self.start_slice(id);
        self.book(id, start);
    }

    fn start_slice(&mut self, id: usize) {
        let slice = jitter(self.settings.time_slice, &mut self.random);
        self.threads[id].slice_end = self.threads[id].clock + slice;
    }

    fn leave_core(&mut self, state: State) {
        let thread = &mut self.threads[self.current];
        thread.state = state;
        thread.used += thread.clock - thread.running_since;
        let (core, now) = (thread.core, thread.clock);
        self.cores[core] = None;
        if let Some(next) = self.run_queue.pop_front() {
            self.dispatch(next, core, now, CONTEXT_SWITCH);
        }
    }
}
