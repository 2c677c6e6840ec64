//! Domains, memory and keys.

use core::ffi::{c_char, c_int, c_uint};

use crate::*;

c_enum! {
    /// The fields of `uct_md_attr_v2_t`.
    enum uct_md_attr_field: u64 {
        /// Selects `max_alloc`.
        UCT_MD_ATTR_FIELD_MAX_ALLOC = 1 << 0,
        /// Selects `max_reg`.
        UCT_MD_ATTR_FIELD_MAX_REG = 1 << 1,
        /// Selects `flags`.
        UCT_MD_ATTR_FIELD_FLAGS = 1 << 2,
        /// Selects `reg_mem_types`.
        UCT_MD_ATTR_FIELD_REG_MEM_TYPES = 1 << 3,
        /// Selects `reg_nonblock_mem_types`.
        UCT_MD_ATTR_FIELD_REG_NONBLOCK_MEM_TYPES = 1 << 4,
        /// Selects `cache_mem_types`.
        UCT_MD_ATTR_FIELD_CACHE_MEM_TYPES = 1 << 5,
        /// Selects `detect_mem_types`.
        UCT_MD_ATTR_FIELD_DETECT_MEM_TYPES = 1 << 6,
        /// Selects `alloc_mem_types`.
        UCT_MD_ATTR_FIELD_ALLOC_MEM_TYPES = 1 << 7,
        /// Selects `access_mem_types`.
        UCT_MD_ATTR_FIELD_ACCESS_MEM_TYPES = 1 << 8,
        /// Selects `dmabuf_mem_types`.
        UCT_MD_ATTR_FIELD_DMABUF_MEM_TYPES = 1 << 9,
        /// Selects `reg_cost`.
        UCT_MD_ATTR_FIELD_REG_COST = 1 << 10,
        /// Selects `component_name`.
        UCT_MD_ATTR_FIELD_COMPONENT_NAME = 1 << 11,
        /// Selects `rkey_packed_size`.
        UCT_MD_ATTR_FIELD_RKEY_PACKED_SIZE = 1 << 12,
        /// Selects `local_cpus`.
        UCT_MD_ATTR_FIELD_LOCAL_CPUS = 1 << 13,
        /// Selects `exported_mkey_packed_size`.
        UCT_MD_ATTR_FIELD_EXPORTED_MKEY_PACKED_SIZE = 1 << 14,
        /// Selects `global_id`.
        UCT_MD_ATTR_FIELD_GLOBAL_ID = 1 << 15,
        /// Selects `reg_alignment`.
        UCT_MD_ATTR_FIELD_REG_ALIGNMENT = 1 << 16,
        /// Selects `gva_mem_types`.
        UCT_MD_ATTR_FIELD_GVA_MEM_TYPES = 1 << 17,
        /// Selects `required_mem_flags`.
        UCT_MD_ATTR_FIELD_REQUIRED_MEM_FLAGS = 1 << 18,
    };
}

/// The answer of `uct_md_query_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_attr_v2_t {
    /// Which fields to fill: bits of `uct_md_attr_field`.
    pub field_mask: u64,
    /// As in `uct_md_attr_t`.
    pub max_alloc: u64,
    /// As in `uct_md_attr_t`.
    pub max_reg: usize,
    /// As in `uct_md_attr_t`.
    pub flags: u64,
    /// As in `uct_md_attr_t`.
    pub reg_mem_types: u64,
    /// The kinds of memory that it registers without bringing in their pages.
    pub reg_nonblock_mem_types: u64,
    /// Those whose registrations may be cached.
    pub cache_mem_types: u64,
    /// Those for which it has `UCT_MD_MEM_GVA`.
    pub gva_mem_types: u64,
    /// As in `uct_md_attr_t`.
    pub detect_mem_types: u64,
    /// As in `uct_md_attr_t`.
    pub alloc_mem_types: u64,
    /// As in `uct_md_attr_t`.
    pub access_mem_types: u64,
    /// The kinds of memory for which it gives dma-buf descriptors.
    pub dmabuf_mem_types: u64,
    /// As in `uct_md_attr_t`.
    pub reg_cost: ucs_linear_func_t,
    /// As in `uct_md_attr_t`.
    pub component_name: [c_char; UCT_COMPONENT_NAME_MAX],
    /// As in `uct_md_attr_t`.
    pub rkey_packed_size: usize,
    /// As in `uct_md_attr_t`.
    pub local_cpus: ucs_cpu_set_t,
    /// The length of an exported handle.
    pub exported_mkey_packed_size: usize,
    /// Names its device among all hosts.
    pub global_id: [c_char; UCT_MD_GLOBAL_ID_MAX],
    /// The alignment that registrations need.
    pub reg_alignment: usize,
    /// The bits of `ucs_mem_flags_t` that memory needs to be registered.
    pub required_mem_flags: u8,
}

c_enum! {
    /// The fields of `uct_md_mkey_pack_params_t`.
    enum uct_md_mkey_pack_field: u64 {
        /// Selects `flags`.
        UCT_MD_MKEY_PACK_FIELD_FLAGS = 1 << 0,
    };
}

/// The parameters of `uct_md_mkey_pack_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_mkey_pack_params_t {
    /// Which fields are set: bits of `uct_md_mkey_pack_field`.
    pub field_mask: u64,
    /// Each bit asks for a key that can be invalidated or exported.
    pub flags: c_uint,
}

c_enum! {
    /// The fields of `uct_md_mem_reg_params_t`.
    enum uct_md_mem_reg_field: u64 {
        /// Selects `flags`.
        UCT_MD_MEM_REG_FIELD_FLAGS = 1 << 0,
        /// Selects `dmabuf_fd`.
        UCT_MD_MEM_REG_FIELD_DMABUF_FD = 1 << 1,
        /// Selects `dmabuf_offset`.
        UCT_MD_MEM_REG_FIELD_DMABUF_OFFSET = 1 << 2,
        /// Selects `mem_type`.
        UCT_MD_MEM_REG_FIELD_MEM_TYPE = 1 << 3,
    };
}

/// The parameters of `uct_md_mem_reg_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_mem_reg_params_t {
    /// Which fields are set: bits of `uct_md_mem_reg_field`.
    pub field_mask: u64,
    /// Bits of `uct_md_mem_flags`.
    pub flags: u64,
    /// A dma-buf that holds the memory.
    pub dmabuf_fd: c_int,
    /// Where the memory starts in it.
    pub dmabuf_offset: usize,
    /// The kind of memory.
    pub mem_type: ucs_memory_type_t,
}

c_enum! {
    /// The fields of `uct_md_mem_dereg_params_t`.
    enum uct_md_mem_dereg_field: u64 {
        /// Selects `memh`.
        UCT_MD_MEM_DEREG_FIELD_MEMH = 1 << 0,
        /// Selects `flags`.
        UCT_MD_MEM_DEREG_FIELD_FLAGS = 1 << 1,
        /// Selects `comp`.
        UCT_MD_MEM_DEREG_FIELD_COMPLETION = 1 << 2,
    };
}

/// The parameters of `uct_md_mem_dereg_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_mem_dereg_params_t {
    /// Which fields are set: bits of `uct_md_mem_dereg_field`.
    pub field_mask: u64,
    /// The one bit asks that the keys be invalidated.
    pub flags: c_uint,
    /// The handle.
    pub memh: uct_mem_h,
    /// Reports the end of that invalidation.
    pub comp: *mut uct_completion_t,
}

/// The parameters of `uct_rkey_unpack_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_rkey_unpack_params_t {
    /// Bit 0 selects `sys_device`.
    pub field_mask: u64,
    /// The device that will use the key.
    pub sys_device: ucs_sys_device_t,
}

/// The parameters of `uct_rkey_compare`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_rkey_compare_params_t {
    /// It must be 0.
    pub field_mask: u64,
}
