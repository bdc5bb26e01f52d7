//! The machine that is running on this OS thread.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Range;

use super::access::Access;
use super::core::Core;
use super::costs::{HIT, LOCKED, Time};
use super::directory::Directory;
use super::profile::Profile;
use super::scheduler::Scheduler;
use super::settings::Settings;

thread_local! {
    /// It has no destructor, so the allocator can look at it at any time.
    static MACHINE: RefCell<ManuallyDrop<Option<Box<Machine>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

pub(super) struct Machine {
    settings: Settings,
    scheduler: Scheduler,
    directory: Directory,
    cores: Vec<Core>,
    profile: Option<Profile>,
}

/// Sets up a new machine, or with `None` takes the old one down.
pub(super) fn install(settings: Option<Settings>) {
    let machine = settings.map(|settings| Box::new(Machine::new(settings)));
    MACHINE.with_borrow_mut(|slot| **slot = machine);
}

/// `action` must not suspend.
#[inline]
pub(super) fn with<R>(action: impl FnOnce(&mut Machine) -> R) -> R {
    try_with(action).expect("the facade works only inside `machine::run`")
}

/// Returns `None` if there is no machine, or if it is the machine itself that calls.
#[inline]
pub(super) fn try_with<R>(action: impl FnOnce(&mut Machine) -> R) -> Option<R> {
    MACHINE.with(|slot| slot.try_borrow_mut().ok()?.as_deref_mut().map(action))
}

impl Machine {
    fn new(settings: Settings) -> Self {
        assert!((1..=128).contains(&settings.cores), "a machine has 1 to 128 cores");
        let mut random = fastrand::Rng::with_seed(settings.seed);
        Self {
            settings,
            scheduler: Scheduler::new(settings, random.fork()),
            directory: Directory::new(settings.transfer, random.fork()),
            cores: Vec::from_iter((0..settings.cores).map(Core::new)),
            profile: None,
        }
    }

    pub(super) fn settings(&self) -> Settings {
        self.settings
    }

    pub(super) fn scheduler(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }

    pub(super) fn transfers(&self) -> u64 {
        self.directory.transfers()
    }

    pub(super) fn replace_profile(&mut self, profile: Option<Profile>) -> Option<Profile> {
        std::mem::replace(&mut self.profile, profile)
    }

    pub(super) fn allocate(&mut self, bytes: Range<usize>) {
        self.directory.allocate(bytes, self.scheduler.core());
    }

    pub(super) fn free(&mut self, bytes: Range<usize>) {
        self.directory.free(bytes);
    }

    /// Spends time on something that needs the results of all loads so far.
    #[inline]
    pub(super) fn compute(&mut self, cost: Time) {
        let start = self.cores[self.scheduler.core()].finish_loads(self.scheduler.now());
        self.scheduler.advance_to(start);
        self.scheduler.spend(cost);
    }

    /// Spends time on something that must wait for the store buffer too.
    pub(super) fn serialize(&mut self, cost: Time) {
        let start = self.cores[self.scheduler.core()].drain(self.scheduler.now());
        self.scheduler.advance_to(start);
        self.scheduler.spend(cost);
    }

    /// How far a thread that stays in its own cache may run ahead of the others, which saves most
    /// switches. News from another core would take as long to reach it.
    pub(super) fn private_lead(&self) -> Time {
        self.settings.transfer
    }

    /// Returns false if the thread must suspend, and then try again.
    #[inline]
    pub(super) fn try_access(&mut self, access: Access) -> bool {
        let (index, lead) = (self.scheduler.core(), self.private_lead());
        let core = &mut self.cores[index];
        self.scheduler.advance_to(core.ready_for(access.kind, self.scheduler.now()));
        let (line, right) = self.directory.look_up(access.address, index);
        let holds = right >= Some(access.kind.needs());
        if !self.scheduler.may_step(if holds { lead } else { 0 }) {
            return false;
        }
        let (start, before) = (self.scheduler.now(), self.directory.transfers());
        let loads_were_done = core.loads_done().max(start);
        let end = core.access(access, (line, holds), &mut self.directory, start);
        self.scheduler.advance_to(end);
        let transfers = self.directory.transfers() - before;
        // An overlapped load holds up a later step, but is the one to blame.
        let waited = core.loads_done().max(end).saturating_sub(loads_were_done);
        if let Some(profile) = &mut self.profile
            && (transfers > 0 || waited > HIT + LOCKED)
        {
            profile.record(access, line, transfers, waited);
        }
        true
    }
}
