//! The kinds of memory that a client has recorded.

use core::ffi::c_void;

use super::{ucs_memory_type_t, ucs_pgtable_t, ucs_spinlock_t, ucs_sys_device_t};

/// What is known of an allocation.
#[doc(alias = "ucs_memory_info")]
#[repr(C)]
pub struct ucs_memory_info_t {
    /// Its kind.
    pub type_: ucs_memory_type_t,
    /// The device that holds it.
    pub sys_dev: ucs_sys_device_t,
    /// Its start.
    pub base_address: *mut c_void,
    /// Its size.
    pub alloc_length: usize,
    /// A set of `ucs_mem_flags_t`.
    pub mem_flags: u8,
}

/// The part of the cache that an inline function reads.
#[doc(alias = "ucs_memtype_cache")]
#[repr(C)]
pub struct ucs_memtype_cache_t {
    /// Unused.
    pub lock: ucs_spinlock_t,
    /// Only `num_regions` is kept.
    pub pgtable: ucs_pgtable_t,
}
