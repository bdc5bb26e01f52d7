//! The values of thread-locals and of statics, by the addresses of their declarations.

use std::any::Any;
use std::cell::RefCell;
use std::mem;
use std::rc::Rc;

use super::state::with;

type Values<T> = Vec<(usize, T)>;

thread_local! {
    /// By thread.
    static LOCALS: RefCell<Vec<Values<Rc<dyn Any>>>> = const { RefCell::new(Vec::new()) };
    static GLOBALS: RefCell<Values<&'static dyn Any>> = const { RefCell::new(Vec::new()) };
}

/// The current thread's value for `key`. If it has none, it takes `initial`.
pub(crate) fn local(key: usize, initial: Option<Rc<dyn Any>>) -> Option<Rc<dyn Any>> {
    with_locals(|values| get_or_insert(values, key, initial))
}

/// The machine's value for `key`. If it has none, it takes `initial`.
pub(crate) fn global(key: usize, initial: Option<&'static dyn Any>) -> Option<&'static dyn Any> {
    GLOBALS.with_borrow_mut(|values| get_or_insert(values, key, initial))
}

/// Drops the current thread's values, and those that their destructors make.
pub(crate) fn drop_locals() {
    while let Some(value) = with_locals(Vec::pop) {
        drop(value);
    }
}

/// Forgets all values, since their destructors need a running machine.
pub(super) fn abandon() {
    mem::forget(LOCALS.take());
    GLOBALS.take();
}

fn with_locals<R>(action: impl FnOnce(&mut Values<Rc<dyn Any>>) -> R) -> R {
    let thread = with(|machine| machine.scheduler().current());
    LOCALS.with_borrow_mut(|threads| {
        threads.resize_with(threads.len().max(thread + 1), Vec::new);
        action(&mut threads[thread])
    })
}

fn get_or_insert<T: Clone>(values: &mut Values<T>, key: usize, initial: Option<T>) -> Option<T> {
    let found = values.iter().find(|value| value.0 == key).map(|value| value.1.clone());
    found.or_else(|| initial.inspect(|value| values.push((key, value.clone()))))
}
