//! The exports of `libucs`.

mod status;

pub use self::status::*;
