//! Replaces `src/global.rs`, with statics that last for one run of a machine.

use std::ops::Deref;
use std::ptr;

use crate::machine;

macro_rules! global {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $init:expr;) => {
        $(#[$doc])*
        static $name: $crate::global::Global<$type> = $crate::global::Global(|| $init);
    };
}
pub(crate) use global;

pub(crate) struct Global<T>(pub(crate) fn() -> T);

impl<T: 'static> Deref for Global<T> {
    type Target = T;

    fn deref(&self) -> &T {
        let key = ptr::from_ref(self).addr();
        let value = machine::global(key, None)
            .or_else(|| machine::global(key, Some(Box::leak(Box::new((self.0)())))));
        value.and_then(|value| value.downcast_ref()).expect("a key has one type")
    }
}
