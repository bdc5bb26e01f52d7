//! Where the answer to one write waits for its sender.

use std::mem;
use std::task::{Context, Poll};

use super::unstored::Unstored;
use crate::sync::{Mutex, lock};
use crate::wait::{Deadline, WakerCell};

pub(super) type Answer<J> = Result<(), Unstored<J>>;

enum State<J> {
    Awaited,
    Answered(Answer<J>),
    /// The sender has its answer, or wants none.
    Torn,
}

pub(super) struct Ticket<J> {
    state: Mutex<State<J>>,
    sender: WakerCell,
}

impl<J> Ticket<J> {
    pub(super) fn new() -> Self {
        Self { state: Mutex::new(State::Awaited), sender: WakerCell::new() }
    }

    /// Leaves the answer, unless the sender has gone. `wake` must follow, outside any lock.
    pub(super) fn answer(&self, answer: Answer<J>) -> Result<(), Answer<J>> {
        match &mut *lock(&self.state) {
            State::Torn => Err(answer),
            state => {
                *state = State::Answered(answer);
                Ok(())
            }
        }
    }

    pub(super) fn wake(&self) {
        self.sender.wake();
    }

    pub(super) fn is_answered(&self) -> bool {
        matches!(*lock(&self.state), State::Answered(_))
    }

    pub(super) fn block(&self, deadline: Deadline) {
        self.sender.block_until(deadline, || self.is_answered());
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        self.sender.poll_until(cx, || self.is_answered())
    }

    /// Takes the answer, if there is one. None will be left afterwards.
    pub(super) fn tear(&self) -> Option<Answer<J>> {
        self.sender.clear();
        match mem::replace(&mut *lock(&self.state), State::Torn) {
            State::Answered(answer) => Some(answer),
            State::Awaited | State::Torn => None,
        }
    }
}
