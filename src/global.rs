//! State that all pools of a process share. `loom-tests` replaces this file, so that each run of a
//! model begins with fresh state.

/// Declares a static that is made on first use.
macro_rules! global {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $init:expr;) => {
        $(#[$doc])*
        static $name: std::sync::LazyLock<$type> = std::sync::LazyLock::new(|| $init);
    };
}
pub(crate) use global;
