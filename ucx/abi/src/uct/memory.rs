//! Memory domains, their memory and its keys.

use core::ffi::{c_char, c_int, c_uint, c_void};

use crate::*;

c_enum! {
    /// What a memory domain has and needs.
    enum: u64 {
        /// It allocates memory.
        UCT_MD_FLAG_ALLOC = 1 << 0,
        /// It registers the caller's memory.
        UCT_MD_FLAG_REG = 1 << 1,
        /// Lists of buffers need handles.
        UCT_MD_FLAG_NEED_MEMH = 1 << 2,
        /// Puts, gets and atomic operations need a key.
        UCT_MD_FLAG_NEED_RKEY = 1 << 3,
        /// Has `uct_md_mem_advise`.
        UCT_MD_FLAG_ADVISE = 1 << 4,
        /// It allocates at a given address.
        UCT_MD_FLAG_FIXED = 1 << 5,
        /// Has `uct_rkey_ptr`.
        UCT_MD_FLAG_RKEY_PTR = 1 << 6,
        /// Has `uct_md_is_sockaddr_accessible`.
        UCT_MD_FLAG_SOCKADDR = 1 << 7,
        /// Deregistering can wait until peers have lost access.
        UCT_MD_FLAG_INVALIDATE = 1 << 8,
        /// Another process can use its handles as local ones.
        UCT_MD_FLAG_EXPORTED_MKEY = 1 << 9,
        /// It registers dma-buf memory.
        UCT_MD_FLAG_REG_DMABUF = 1 << 10,
        /// The first bit that is free.
        UCT_MD_FLAG_LAST = 1 << 11,
    };
}

c_enum! {
    /// How memory is registered or allocated, and what may be done to it.
    enum uct_md_mem_flags: c_uint {
        /// Its pages need not be brought in.
        UCT_MD_MEM_FLAG_NONBLOCK = 1 << 0,
        /// At the given address, and no other.
        UCT_MD_MEM_FLAG_FIXED = 1 << 1,
        /// Its pages stay in memory.
        UCT_MD_MEM_FLAG_LOCK = 1 << 2,
        /// A failure is not logged as an error.
        UCT_MD_MEM_FLAG_HIDE_ERRORS = 1 << 3,
        /// Peers may put.
        UCT_MD_MEM_ACCESS_REMOTE_PUT = 1 << 5,
        /// Peers may get.
        UCT_MD_MEM_ACCESS_REMOTE_GET = 1 << 6,
        /// Peers may use atomic operations.
        UCT_MD_MEM_ACCESS_REMOTE_ATOMIC = 1 << 7,
        /// It may be sent from.
        UCT_MD_MEM_ACCESS_LOCAL_READ = 1 << 8,
        /// It may be received into.
        UCT_MD_MEM_ACCESS_LOCAL_WRITE = 1 << 9,
        /// All processes would like the same key.
        UCT_MD_MEM_SYMMETRIC_RKEY = 1 << 10,
        /// The handle covers the whole address space.
        UCT_MD_MEM_GVA = 1 << 11,
        /// Everything but atomic operations.
        UCT_MD_MEM_ACCESS_RMA = UCT_MD_MEM_ACCESS_REMOTE_PUT
            | UCT_MD_MEM_ACCESS_REMOTE_GET
            | UCT_MD_MEM_ACCESS_LOCAL_READ
            | UCT_MD_MEM_ACCESS_LOCAL_WRITE,
        /// Everything.
        UCT_MD_MEM_ACCESS_ALL = UCT_MD_MEM_ACCESS_RMA
            | UCT_MD_MEM_ACCESS_REMOTE_ATOMIC,
    };
}

c_enum! {
    /// How memory will be used.
    typedef enum: c_uint {
        /// In no special way.
        UCT_MADV_NORMAL = 0,
        /// Soon.
        UCT_MADV_WILLNEED = 1,
    } uct_mem_advice_t;
}

c_enum! {
    /// Where new memory comes from.
    typedef enum: c_uint {
        /// Transparent huge pages.
        UCT_ALLOC_METHOD_THP = 0,
        /// A memory domain.
        UCT_ALLOC_METHOD_MD = 1,
        /// The heap.
        UCT_ALLOC_METHOD_HEAP = 2,
        /// Ordinary pages.
        UCT_ALLOC_METHOD_MMAP = 3,
        /// Reserved huge pages.
        UCT_ALLOC_METHOD_HUGE = 4,
        /// The number of methods.
        UCT_ALLOC_METHOD_LAST = 5,
        /// No method in particular.
        UCT_ALLOC_METHOD_DEFAULT = UCT_ALLOC_METHOD_LAST,
    } uct_alloc_method_t;
}

/// A memory domain's abilities and limits.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_cap {
    /// The longest allocation.
    pub max_alloc: u64,
    /// The longest registration.
    pub max_reg: usize,
    /// Bits named `UCT_MD_FLAG_*`.
    pub flags: u64,
    /// One bit for each `ucs_memory_type_t` that it registers.
    pub reg_mem_types: u64,
    /// The same for those that it recognises.
    pub detect_mem_types: u64,
    /// The same for those that it allocates.
    pub alloc_mem_types: u64,
    /// The same for those that its transports read and write.
    pub access_mem_types: u64,
}

/// The structure behind `uct_md_attr_t`.
#[doc(alias = "struct uct_md_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_attr {
    /// Its abilities and limits.
    pub cap: uct_md_cap,
    /// The seconds that a registration takes, over its length.
    pub reg_cost: ucs_linear_func_t,
    /// Its component.
    pub component_name: [c_char; UCT_COMPONENT_NAME_MAX],
    /// The length of a packed key.
    pub rkey_packed_size: usize,
    /// The CPUs that are near it.
    pub local_cpus: ucs_cpu_set_t,
}

c_enum! {
    /// The fields of `uct_md_mem_attr_t`.
    typedef enum uct_md_mem_attr_field: u64 {
        /// Selects `mem_type`.
        UCT_MD_MEM_ATTR_FIELD_MEM_TYPE = 1 << 0,
        /// Selects `sys_dev`.
        UCT_MD_MEM_ATTR_FIELD_SYS_DEV = 1 << 1,
        /// Selects `base_address`.
        UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS = 1 << 2,
        /// Selects `alloc_length`.
        UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH = 1 << 3,
        /// Selects `dmabuf_fd`.
        UCT_MD_MEM_ATTR_FIELD_DMABUF_FD = 1 << 4,
        /// Selects `dmabuf_offset`.
        UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET = 1 << 5,
    } uct_md_mem_attr_field_t;
}

/// The answer of `uct_md_mem_query`.
#[doc(alias = "uct_md_mem_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_mem_attr_t {
    /// Which fields to fill: bits of `uct_md_mem_attr_field_t`.
    pub field_mask: u64,
    /// The kind of memory.
    pub mem_type: ucs_memory_type_t,
    /// The device that holds it.
    pub sys_dev: ucs_sys_device_t,
    /// The start of its allocation.
    pub base_address: *mut c_void,
    /// The length of that.
    pub alloc_length: usize,
    /// Its dma-buf descriptor.
    pub dmabuf_fd: c_int,
    /// Where it is in that buffer.
    pub dmabuf_offset: usize,
}

c_enum! {
    /// The fields of `uct_mem_alloc_params_t`.
    typedef enum: u64 {
        /// Selects `flags`.
        UCT_MEM_ALLOC_PARAM_FIELD_FLAGS = 1 << 0,
        /// Selects `address`.
        UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS = 1 << 1,
        /// Selects `mem_type`.
        UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE = 1 << 2,
        /// Selects `mds`.
        UCT_MEM_ALLOC_PARAM_FIELD_MDS = 1 << 3,
        /// Selects `name`.
        UCT_MEM_ALLOC_PARAM_FIELD_NAME = 1 << 4,
        /// Selects `sys_device`.
        UCT_MEM_ALLOC_PARAM_FIELD_SYS_DEVICE = 1 << 5,
    } uct_mem_alloc_params_field_t;
}

/// A list of memory domains.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_list {
    /// The first.
    pub mds: *const uct_md_h,
    /// How many there are.
    pub count: c_uint,
}

/// The parameters of `uct_mem_alloc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_mem_alloc_params_t {
    /// Which fields are set: bits of `uct_mem_alloc_params_field_t`.
    pub field_mask: u64,
    /// Bits of `uct_md_mem_flags`.
    pub flags: c_uint,
    /// The preferred address.
    pub address: *mut c_void,
    /// The kind of memory.
    pub mem_type: ucs_memory_type_t,
    /// The domains that `UCT_ALLOC_METHOD_MD` tries.
    pub mds: uct_md_list,
    /// A name, for debugging.
    pub name: *const c_char,
    /// The device that is to hold it.
    pub sys_device: ucs_sys_device_t,
}

/// Memory that the library has allocated.
#[doc(alias = "uct_allocated_memory")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_allocated_memory_t {
    /// Its start.
    pub address: *mut c_void,
    /// Its length, which may be more than was asked for.
    pub length: usize,
    /// Where it came from.
    pub method: uct_alloc_method_t,
    /// Its kind.
    pub mem_type: ucs_memory_type_t,
    /// The domain of `memh`.
    pub md: uct_md_h,
    /// Its handle, if a domain has allocated or registered it.
    pub memh: uct_mem_h,
    /// The device that holds it.
    pub sys_device: ucs_sys_device_t,
}

/// An unpacked key.
#[doc(alias = "uct_rkey_bundle")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_rkey_bundle_t {
    /// What operations take.
    pub rkey: uct_rkey_t,
    /// The library's.
    pub handle: *mut c_void,
    /// The library's.
    pub type_: *mut c_void,
}

zeroed_default!(uct_md_attr, uct_allocated_memory_t, uct_rkey_bundle_t);
