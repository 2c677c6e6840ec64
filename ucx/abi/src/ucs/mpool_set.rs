//! Pools for several sizes.

use core::ffi::c_void;

use super::ucs_mpool_t;

/// How many entries a set's map has.
pub const UCS_MPOOL_SET_SIZE: usize = 32;

/// The largest size that a set can have a pool for.
pub const UCS_MPOOL_SET_MAX_SIZE: usize = 1 << 30;

/// A set of pools.
#[doc(alias = "ucs_mpool_set")]
#[repr(C)]
pub struct ucs_mpool_set_t {
    /// Each size that has a pool. The highest bit stands for the largest pool.
    pub bitmap: u32,
    /// At index `i`, the smallest pool for `1 << (31 - i)` bytes, or else the largest.
    pub map: [*mut ucs_mpool_t; UCS_MPOOL_SET_SIZE],
    /// The pools, and then the private area.
    pub data: *mut c_void,
}
