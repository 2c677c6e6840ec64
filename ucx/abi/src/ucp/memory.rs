//! Mapped memory, its keys, and atomic operations on it.

use core::ffi::{c_uint, c_void};

use crate::ucs_memory_type_t;

c_enum! {
    /// The fields of `ucp_mem_map_params_t`.
    enum ucp_mem_map_params_field: u64 {
        /// Selects `address`.
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS = 1 << 0,
        /// Selects `length`.
        UCP_MEM_MAP_PARAM_FIELD_LENGTH = 1 << 1,
        /// Selects `flags`.
        UCP_MEM_MAP_PARAM_FIELD_FLAGS = 1 << 2,
        /// Selects `prot`.
        UCP_MEM_MAP_PARAM_FIELD_PROT = 1 << 3,
        /// Selects `memory_type`.
        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = 1 << 4,
        /// Selects `exported_memh_buffer`.
        UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = 1 << 5,
    };

    /// Options of `ucp_mem_map`.
    enum: c_uint {
        /// Pages may be brought in later, when first used.
        UCP_MEM_MAP_NONBLOCK = 1 << 0,
        /// Allocate the memory too. `address` is then a hint.
        UCP_MEM_MAP_ALLOCATE = 1 << 1,
        /// Allocate exactly at `address`, which is aligned to a page, in place of whatever is there.
        UCP_MEM_MAP_FIXED = 1 << 2,
        /// Prefer a key that compares equal to those of the peers' like mappings.
        UCP_MEM_MAP_SYMMETRIC_RKEY = 1 << 3,
        /// Keep the pages resident.
        UCP_MEM_MAP_LOCK = 1 << 4,
    };

    /// The accesses that a mapping allows.
    enum: c_uint {
        /// This process reads.
        UCP_MEM_MAP_PROT_LOCAL_READ = 1 << 0,
        /// This process writes.
        UCP_MEM_MAP_PROT_LOCAL_WRITE = 1 << 1,
        /// Peers read.
        UCP_MEM_MAP_PROT_REMOTE_READ = 1 << 8,
        /// Peers write.
        UCP_MEM_MAP_PROT_REMOTE_WRITE = 1 << 9,
    };
}

/// The parameters of `ucp_mem_map`.
#[doc(alias = "ucp_mem_map_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_mem_map_params_t {
    /// Which fields are set: bits of `ucp_mem_map_params_field`.
    pub field_mask: u64,
    /// The start of the range.
    pub address: *mut c_void,
    /// Its length in bytes.
    pub length: usize,
    /// Options, such as `UCP_MEM_MAP_ALLOCATE`.
    pub flags: c_uint,
    /// `UCP_MEM_MAP_PROT_*` bits; all of them if not set.
    pub prot: c_uint,
    /// The kind of memory.
    pub memory_type: ucs_memory_type_t,
    /// A handle that another process exported, to map instead of a range.
    pub exported_memh_buffer: *const c_void,
}

c_enum! {
    /// How mapped memory will be used.
    typedef enum ucp_mem_advice: c_uint {
        /// In no particular way.
        UCP_MADV_NORMAL = 0,
        /// Soon.
        UCP_MADV_WILLNEED = 1,
    } ucp_mem_advice_t;

    /// The fields of `ucp_mem_advise_params_t`.
    enum ucp_mem_advise_params_field: u64 {
        /// Selects `address`.
        UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = 1 << 0,
        /// Selects `length`.
        UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = 1 << 1,
        /// Selects `advice`.
        UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = 1 << 2,
    };
}

/// The parameters of `ucp_mem_advise`. All are required.
#[doc(alias = "ucp_mem_advise_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_mem_advise_params_t {
    /// Which fields are set: bits of `ucp_mem_advise_params_field`.
    pub field_mask: u64,
    /// The start of a range within the mapping.
    pub address: *mut c_void,
    /// Its length in bytes.
    pub length: usize,
    /// How it will be used.
    pub advice: ucp_mem_advice_t,
}

c_enum! {
    /// The fields of `ucp_memh_pack_params_t`.
    enum ucp_memh_pack_params_field: u64 {
        /// Selects `flags`.
        UCP_MEMH_PACK_PARAM_FIELD_FLAGS = 1 << 0,
    };

    /// Options of `ucp_memh_pack`.
    enum ucp_memh_pack_flags: u64 {
        /// Pack a handle for another process's `ucp_mem_map`, rather than a remote key.
        UCP_MEMH_PACK_FLAG_EXPORT = 1 << 0,
    };
}

/// The parameters of `ucp_memh_pack`.
#[doc(alias = "ucp_memh_pack_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_memh_pack_params_t {
    /// Which fields are set: bits of `ucp_memh_pack_params_field`.
    pub field_mask: u64,
    /// Bits of `ucp_memh_pack_flags`.
    pub flags: u64,
}

/// The parameters of `ucp_memh_buffer_release`.
#[doc(alias = "ucp_memh_buffer_release_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_memh_buffer_release_params_t {
    /// Zero: there are no fields yet.
    pub field_mask: u64,
}

/// The parameters of `ucp_rkey_compare`.
#[doc(alias = "ucp_rkey_compare_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_rkey_compare_params_t {
    /// Zero: there are no fields yet.
    pub field_mask: u64,
}

c_enum! {
    /// The operations of `ucp_atomic_op_nbx`.
    typedef enum: c_uint {
        /// Addition.
        UCP_ATOMIC_OP_ADD = 0,
        /// Replacement.
        UCP_ATOMIC_OP_SWAP = 1,
        /// Replacement, if the old value is the one expected.
        UCP_ATOMIC_OP_CSWAP = 2,
        /// Bitwise and.
        UCP_ATOMIC_OP_AND = 3,
        /// Bitwise or.
        UCP_ATOMIC_OP_OR = 4,
        /// Bitwise exclusive or.
        UCP_ATOMIC_OP_XOR = 5,
        /// The number of operations.
        UCP_ATOMIC_OP_LAST = 6,
    } ucp_atomic_op_t;
}

zeroed_default!(ucp_mem_map_params_t);
