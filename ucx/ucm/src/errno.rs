//! This thread's `errno`, which a hooked call must leave as the original would.
#![allow(unsafe_code)]

use std::ffi::c_int;

pub fn set(value: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = value };
}

/// Runs `work`, and undoes what it did to `errno`.
pub fn preserved<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own.
    let before = unsafe { *libc::__errno_location() };
    let result = work();
    set(before);
    result
}
