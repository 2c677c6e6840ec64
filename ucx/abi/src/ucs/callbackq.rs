//! Queues of functions that each progress call runs.

use core::ffi::{c_int, c_uint, c_void};

/// How many functions `ucs_callbackq_t` has room for in itself.
pub const UCS_CALLBACKQ_FAST_COUNT: usize = 7;

/// Names no function.
pub const UCS_CALLBACKQ_ID_NULL: c_int = -1;

opaque! {
    /// The structure behind `ucs_callbackq_priv_t`.
    struct ucs_callbackq_priv;
}

/// A queue of functions.
pub type ucs_callbackq_t = ucs_callbackq;

/// A function with its argument.
pub type ucs_callbackq_elem_t = ucs_callbackq_elem;

/// The library's part of a queue.
pub type ucs_callbackq_priv_t = ucs_callbackq_priv;

/// Names a group of functions that run once.
pub type ucs_callbackq_key_t = *mut c_void;

callbacks! {
    /// Does some work, and returns how much.
    fn ucs_callback_t(arg: *mut c_void) -> c_uint;

    /// Returns 0 for an element that is to stay.
    fn ucs_callbackq_predicate_t(elem: *const ucs_callbackq_elem_t, arg: *mut c_void) -> c_int;
}

/// The structure behind `ucs_callbackq_elem_t`.
#[doc(alias = "struct ucs_callbackq_elem")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_callbackq_elem {
    /// The function.
    pub cb: ucs_callback_t,
    /// Its argument.
    pub arg: *mut c_void,
}

/// The structure behind `ucs_callbackq_t`.
#[doc(alias = "struct ucs_callbackq")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_callbackq {
    /// What `ucs_callbackq_dispatch` calls, up to the first null function.
    pub fast_elems: [ucs_callbackq_elem_t; UCS_CALLBACKQ_FAST_COUNT + 1],
    /// The rest of the queue.
    pub priv_: *mut ucs_callbackq_priv_t,
}

zeroed_default!(ucs_callbackq);
