//! What a scene can read from the machine, at no cost in simulated time.

use super::costs::Time;
use super::profile::Profile;
use super::settings::Settings;
use super::state::with;

pub(crate) fn settings() -> Settings {
    with(|machine| machine.settings())
}

/// The current thread's clock.
pub(crate) fn now() -> Time {
    with(|machine| machine.scheduler().now())
}

/// Counts from 0, which is the main thread.
pub(crate) fn current_thread() -> usize {
    with(|machine| machine.scheduler().current())
}

/// How often a line has moved between cores.
pub(crate) fn transfers() -> u64 {
    with(|machine| machine.transfers())
}

pub(crate) fn cpu_time_of_others() -> Time {
    with(|machine| machine.scheduler().cpu_time_of_others())
}

pub(crate) fn start_profile() {
    with(|machine| machine.replace_profile(Some(Profile::default())));
}

pub(crate) fn take_profile() -> Option<Profile> {
    with(|machine| machine.replace_profile(None))
}
