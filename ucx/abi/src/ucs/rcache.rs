//! Caches of a client's own registrations.

use core::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use super::{UCS_PGT_ADDR_ALIGN, ucs_list_link_t, ucs_pgt_region_t, ucs_status_t, ucs_time_t};

/// The least alignment of a region.
pub const UCS_RCACHE_MIN_ALIGNMENT: usize = UCS_PGT_ADDR_ALIGN as usize;

opaque! {
    /// What a `ucs_rcache_t` is.
    struct ucs_rcache;
}

/// A cache. Any thread may use it.
pub type ucs_rcache_t = ucs_rcache;

c_enum! {
    /// The state of a region.
    enum: c_uint {
        /// `mem_reg` has succeeded.
        UCS_RCACHE_REGION_FLAG_REGISTERED = 1 << 0,
        /// The cache took it in. It may have let go of it since.
        UCS_RCACHE_REGION_FLAG_PGTABLE = 1 << 1,
    };

    /// The flags of `mem_reg`.
    enum: c_uint {
        /// A failure should not be logged. It is never given.
        UCS_RCACHE_MEM_REG_HIDE_ERRORS = 1 << 0,
    };

    /// Options of a cache. None has an effect.
    enum: c_uint {
        /// Do not compare physical pages.
        UCS_RCACHE_FLAG_NO_PFN_CHECK = 1 << 0,
        /// Empty it before a fork.
        UCS_RCACHE_FLAG_PURGE_ON_FORK = 1 << 1,
        /// Handle each memory event at once.
        UCS_RCACHE_FLAG_SYNC_EVENTS = 1 << 2,
        /// Lock the order of use.
        UCS_RCACHE_FLAG_NEED_LRU_LOCK = 1 << 3,
    };
}

callbacks! {
    /// Is called once an invalidated region is deregistered.
    fn ucs_rcache_invalidate_comp_func_t(arg: *mut c_void);
}

/// The start of a client's record of one registration.
#[doc(alias = "ucs_rcache_region")]
#[repr(C)]
pub struct ucs_rcache_region_t {
    /// Its addresses.
    pub super_: ucs_pgt_region_t,
    /// Unused.
    pub lru_list: ucs_list_link_t,
    /// Unused.
    pub tmp_list: ucs_list_link_t,
    /// Unused.
    pub comp_list: ucs_list_link_t,
    /// Both ends are multiples of this.
    pub alignment: usize,
    /// Its users and the cache, as of the last call that was given it or returned it.
    #[doc(alias = "volatile uint32_t refcount")]
    pub refcount: u32,
    /// `UCS_OK`.
    pub status: ucs_status_t,
    /// A set of `PROT_*`.
    pub prot: u8,
    /// A set of `UCS_RCACHE_REGION_FLAG_*`.
    pub flags: u8,
    /// Zero.
    pub lru_flags: u8,
    /// The library's.
    #[doc(alias = "__extension__ union { uint64_t priv; unsigned long *pfn; }")]
    pub priv_: u64,
}

/// What a cache calls, with its `context` and under its lock. `arg` is that of `ucs_rcache_get`.
#[doc(alias = "ucs_rcache_ops")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_rcache_ops_t {
    /// Registers a region's addresses.
    pub mem_reg: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache_t,
            arg: *mut c_void,
            region: *mut ucs_rcache_region_t,
            flags: u16,
        ) -> ucs_status_t,
    >,
    /// Undoes that.
    pub mem_dereg: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache_t,
            region: *mut ucs_rcache_region_t,
        ),
    >,
    /// Is shown each region that the next one is to take in. It may be null.
    pub merge: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache_t,
            arg: *mut c_void,
            region: *mut ucs_rcache_region_t,
        ),
    >,
    /// Describes a region. It is never called.
    pub dump_region: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache_t,
            region: *mut ucs_rcache_region_t,
            buf: *mut c_char,
            max: usize,
        ),
    >,
}

/// What a cache is made with.
#[doc(alias = "ucs_rcache_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_rcache_params_t {
    /// The size of the client's record, which starts with a `ucs_rcache_region_t`.
    pub region_struct_size: usize,
    /// What makes a region stale: `UCM_EVENT_VM_UNMAPPED`, `UCM_EVENT_MEM_TYPE_FREE`, both or
    /// neither. Where such events cannot be had, nothing is kept after its use.
    pub ucm_events: c_int,
    /// It has no effect: a cache hears of an event before any handler.
    pub ucm_event_priority: c_int,
    /// The client's functions.
    pub ops: *const ucs_rcache_ops_t,
    /// Their first argument.
    pub context: *mut c_void,
    /// A set of `UCS_RCACHE_FLAG_*`.
    pub flags: c_int,
    /// The most regions to keep.
    pub max_regions: c_ulong,
    /// The most bytes to keep.
    pub max_size: usize,
    /// It has no effect: what was unmapped is deregistered by the next get or put.
    pub max_unreleased: usize,
}

/// The values of `ucs_config_rcache_table`.
#[doc(alias = "ucs_rcache_config")]
#[repr(C)]
pub struct ucs_rcache_config_t {
    /// For `ucm_event_priority`.
    pub event_prio: c_uint,
    /// The cost of a lookup, for the client's estimates.
    pub overhead: ucs_time_t,
    /// For the parameter of this name.
    pub max_regions: c_ulong,
    /// Likewise.
    pub max_size: usize,
    /// Likewise.
    pub max_unreleased: usize,
    /// For `UCS_RCACHE_FLAG_PURGE_ON_FORK`.
    pub purge_on_fork: c_int,
}
