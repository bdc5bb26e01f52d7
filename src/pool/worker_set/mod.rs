//! The pool's workers as a whole: how many there are, which of them sleep, and whom to wake.
//!
//! [`WorkerSet`] is the only writer of the control word, so every start, retirement, resize and
//! change of run state is one of its methods. Anyone may read a snapshot of the word. What a single
//! worker does is in `pool::worker`.
//!
//! # The wake rule
//!
//! As many workers are awake as there are unfinished tasks. Whoever may have broken the rule, by
//! queueing a task or by leaving the pool, fences and then calls `wake_as_needed`. A worker sets
//! its bit in the list of sleepers, fences, and looks at the queue once more before it parks. So
//! the worker sees the task, or the submitter sees the bit. Only the holder of the producer token
//! skips its fence, and so a worker that sees the token held sleeps for a short time only.
//!
//! A worker that is awake covers one task and no more, since it may be slow to get to it. So
//! workers need not tell anyone when they turn from looking for a task to running one.
//!
//! A worker that runs user code without a permit covers no task. It counts itself as *unavailable*
//! for that time, fences and applies the rule. So the submitter sees the count, or the worker sees
//! the task. A worker that helps with a batch's wake-ups is unavailable too.
//!
//! `registry` keeps the threads' join handles, behind locks that are taken only to start, end,
//! count or join threads. `context` tells a thread whether a pool depends on it, and `wait_graph`
//! whether pools are waiting for each other. `spawner` is the thread from which all others are
//! spawned, and `alarms` a thread that makes calls at set times.

mod alarms;
mod context;
mod registry;
mod set;
mod spawner;
mod wait_graph;

pub(super) use alarms::Alarm;
pub(crate) use context::PoolId;
pub(super) use context::is_in_any_callback;
pub(super) use registry::{Activity, WorkerRecord};
pub(super) use set::WorkerSet;
pub(super) use wait_graph::WaitEdge;
