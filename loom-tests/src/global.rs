//! Replaces `src/global.rs`, with statics that last for one run of a model.

macro_rules! global {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $init:expr;) => {
        loom::lazy_static!($(#[$doc])* static ref $name: $type = $init;);
    };
}
pub(crate) use global;
