//! Sets of strings.

use core::ffi::{c_char, c_uint};

/// A set that owns copies of its strings.
pub type ucs_string_set_t = kh_ucs_string_set_t;

/// What a `ucs_string_set_t` holds. It has the layout of a khash table, but is none.
#[doc(alias = "kh_ucs_string_set_s")]
#[repr(C)]
pub struct kh_ucs_string_set_t {
    /// Zero.
    pub n_buckets: c_uint,
    /// The number of strings.
    pub size: c_uint,
    /// Zero.
    pub n_occupied: c_uint,
    /// Zero.
    pub upper_bound: c_uint,
    /// Null.
    pub flags: *mut c_uint,
    /// The strings, sorted.
    pub keys: *mut *mut c_char,
    /// Null.
    pub vals: *mut c_char,
}

zeroed_default!(kh_ucs_string_set_t);
