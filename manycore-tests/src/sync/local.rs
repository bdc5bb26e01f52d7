//! Thread-locals, with a value for each simulated thread.

use std::convert::Infallible;
use std::ptr;
use std::rc::Rc;

use crate::machine;

macro_rules! simulated_thread_local {
    ($($(#[$attribute:meta])* $vis:vis static $name:ident: $type:ty = $init:expr;)*) => {$(
        $(#[$attribute])*
        $vis static $name: $crate::sync::LocalKey<$type> = $crate::sync::LocalKey(|| $init);
    )*};
}
pub(crate) use simulated_thread_local;

pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

impl<T: 'static> LocalKey<T> {
    pub(crate) fn with<R>(&'static self, action: impl FnOnce(&T) -> R) -> R {
        let key = ptr::from_ref(self).addr();
        let value =
            machine::local(key, None).or_else(|| machine::local(key, Some(Rc::new((self.0)()))));
        action(value.as_ref().and_then(|value| value.downcast_ref()).expect("a key has one type"))
    }

    /// A value that has been dropped is made anew, so this never fails.
    pub(crate) fn try_with<R>(
        &'static self,
        action: impl FnOnce(&T) -> R,
    ) -> Result<R, Infallible> {
        Ok(self.with(action))
    }
}
