//! Tasks that borrow from the stack, with work stealing.
//!
//! The thread that calls `scope` is its *owner*. It works through the tasks itself, and idle
//! workers of the pool join it as *helpers*. Each of these *participants* has a deque, and steals
//! from the others when its own is empty. The pool's queue never holds a scoped task, only the
//! tasks that make workers into helpers, so a scope ends whatever the state of the pool.
//!
//! Tasks are not counted. A helper counts itself as *busy* from before it steals until it has
//! stopped running tasks. So when every deque is empty and no helper is busy, no task is left.
//!
//! A helper gives way to the pool's other tasks: if one of those is waiting, the helper leaves its
//! deque to the others, and goes to the back of the pool's queue. At the end the owner takes back
//! the helper tasks that have not started, and waits for the others, so that none holds a permit.
//!
//! A participant that looks for a task counts itself as *searching*. A spawn pushes, fences, and
//! calls for help if nobody is searching. One that stops searching fences, and looks once more. So
//! the spawn sees that nobody is looking, or the searcher sees the task.
//!
//! `state` has what the participants share, `participant` what each of them does, and `spawn` the
//! public calls. `job` erases a closure's lifetime, which is sound since the owner always waits.

mod job;
mod participant;
mod spawn;
mod state;

pub use spawn::Scope;
