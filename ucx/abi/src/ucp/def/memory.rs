//! The attributes of mapped memory.

use core::ffi::c_void;
use core::ptr::null_mut;

use crate::{ucp_rkey_h, ucs_memory_type_t};

/// Fills a remote address argument that is not used.
pub const UCP_REMOTE_ADDR_INVALID: u64 = u64::MAX;

/// Fills a remote key argument that is not used.
pub const UCP_RKEY_INVALID: ucp_rkey_h = null_mut();

c_enum! {
    /// The fields of `ucp_mem_attr_t`.
    enum ucp_mem_attr_field: u64 {
        /// Selects `address`.
        UCP_MEM_ATTR_FIELD_ADDRESS = 1 << 0,
        /// Selects `length`.
        UCP_MEM_ATTR_FIELD_LENGTH = 1 << 1,
        /// Selects `mem_type`.
        UCP_MEM_ATTR_FIELD_MEM_TYPE = 1 << 2,
    };
}

/// The answer of `ucp_mem_query`.
#[doc(alias = "ucp_mem_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_mem_attr_t {
    /// Which fields to fill: bits of `ucp_mem_attr_field`.
    pub field_mask: u64,
    /// The start of the range.
    pub address: *mut c_void,
    /// Its length in bytes.
    pub length: usize,
    /// The kind of memory.
    pub mem_type: ucs_memory_type_t,
}

zeroed_default!(ucp_mem_attr_t);
