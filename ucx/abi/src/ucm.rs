//! Memory events.

use core::ffi::{c_int, c_uint, c_void};

use libc::{intptr_t, off_t};

use crate::{ucs_log_level_t, ucs_memory_type_t, ucs_sys_device_t};

c_enum! {
    /// Changes to the address space, and flags for subscribing to them.
    typedef enum ucm_event_type: c_int {
        /// No event.
        UCM_EVENT_NONE = 0,
        /// A call of `mmap`.
        UCM_EVENT_MMAP = 1 << 0,
        /// A call of `munmap`.
        UCM_EVENT_MUNMAP = 1 << 1,
        /// A call of `mremap`.
        UCM_EVENT_MREMAP = 1 << 2,
        /// A call of `shmat`.
        UCM_EVENT_SHMAT = 1 << 3,
        /// A call of `shmdt`.
        UCM_EVENT_SHMDT = 1 << 4,
        /// A call of `sbrk`.
        UCM_EVENT_SBRK = 1 << 5,
        /// A call of `madvise`.
        UCM_EVENT_MADVISE = 1 << 6,
        /// A call of `brk`.
        UCM_EVENT_BRK = 1 << 7,
        /// A range was mapped, by whatever call.
        UCM_EVENT_VM_MAPPED = 1 << 16,
        /// A range is about to be unmapped, by whatever call.
        UCM_EVENT_VM_UNMAPPED = 1 << 17,
        /// Accelerator memory was allocated.
        UCM_EVENT_MEM_TYPE_ALLOC = 1 << 20,
        /// Accelerator memory is about to be freed.
        UCM_EVENT_MEM_TYPE_FREE = 1 << 21,
        /// Subscribe without intercepting any call.
        UCM_EVENT_FLAG_NO_INSTALL = 1 << 24,
        /// Also report the allocations made before subscribing.
        UCM_EVENT_FLAG_EXISTING_ALLOC = 1 << 25,
    } ucm_event_type_t;

    /// How memory calls are hooked.
    typedef enum ucm_mmap_hook_mode: c_uint {
        /// Not at all.
        UCM_MMAP_HOOK_NONE = 0,
        /// In the dynamic linker's tables.
        UCM_MMAP_HOOK_RELOC = 1,
        /// In the C library's code.
        UCM_MMAP_HOOK_BISTRO = 2,
        /// The number of modes.
        UCM_MMAP_HOOK_LAST = 3,
    } ucm_mmap_hook_mode_t;

    /// How a module with hooks is kept loaded. This library always stays loaded.
    typedef enum ucm_module_unload_prevent_mode: c_uint {
        /// By opening it again with `RTLD_LAZY`.
        UCM_UNLOAD_PREVENT_MODE_LAZY = 0,
        /// By opening it again with `RTLD_NOW`.
        UCM_UNLOAD_PREVENT_MODE_NOW = 1,
        /// It is not.
        UCM_UNLOAD_PREVENT_MODE_NONE = 2,
        /// The number of modes.
        UCM_UNLOAD_PREVENT_MODE_LAST = 3,
    } ucm_module_unload_prevent_mode_t;
}

/// Options for the whole process.
#[doc(alias = "ucm_global_config")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_global_config_t {
    /// No effect: `UCX_LOG_LEVEL` applies.
    pub log_level: ucs_log_level_t,
    /// Zero forbids hooks.
    pub enable_events: c_int,
    /// How memory calls are hooked.
    pub mmap_hook_mode: ucm_mmap_hook_mode_t,
    /// No effect: the allocator is never replaced.
    pub enable_malloc_hooks: c_int,
    /// No effect, for the same reason.
    pub enable_malloc_reloc: c_int,
    /// No effect: accelerator memory has no hooks.
    pub cuda_hook_modes: u64,
    /// No effect: the allocator is never replaced.
    pub enable_dynamic_mmap_thresh: c_int,
    /// No effect, for the same reason.
    pub alloc_alignment: usize,
    /// No effect: `dlopen` is not hooked.
    pub dlopen_process_rpath: c_int,
    /// No effect: the library always stays loaded.
    pub module_unload_prevent_mode: c_int,
    /// No effect: the jump is always a short one.
    pub bistro_force_far_jump: c_int,
    /// No effect: patching waits for the other threads instead.
    pub bistro_grace_duration: f64,
}

/// The details of an event. Its type says which member is valid.
#[doc(alias = "ucm_event")]
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucm_event_t {
    /// For `UCM_EVENT_MMAP`.
    pub mmap: ucm_event_mmap,
    /// For `UCM_EVENT_MUNMAP`.
    pub munmap: ucm_event_munmap,
    /// For `UCM_EVENT_MREMAP`.
    pub mremap: ucm_event_mremap,
    /// For `UCM_EVENT_SHMAT`.
    pub shmat: ucm_event_shmat,
    /// For `UCM_EVENT_SHMDT`.
    pub shmdt: ucm_event_shmdt,
    /// For `UCM_EVENT_SBRK`.
    pub sbrk: ucm_event_sbrk,
    /// For `UCM_EVENT_MADVISE`.
    pub madvise: ucm_event_madvise,
    /// For `UCM_EVENT_BRK`.
    pub brk: ucm_event_brk,
    /// For `UCM_EVENT_VM_MAPPED`.
    pub vm_mapped: ucm_event_vm,
    /// For `UCM_EVENT_VM_UNMAPPED`.
    pub vm_unmapped: ucm_event_vm,
    /// For `UCM_EVENT_MEM_TYPE_ALLOC` and `UCM_EVENT_MEM_TYPE_FREE`.
    pub mem_type: ucm_event_mem_type,
}

/// A call of `mmap`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_mmap {
    /// What the call returns.
    pub result: *mut c_void,
    /// The address asked for.
    pub address: *mut c_void,
    /// The length in bytes.
    pub size: usize,
    /// `PROT_*` bits.
    pub prot: c_int,
    /// `MAP_*` bits.
    pub flags: c_int,
    /// The file to map.
    pub fd: c_int,
    /// Where in the file to start.
    pub offset: off_t,
}

/// A call of `munmap`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_munmap {
    /// What the call returns.
    pub result: c_int,
    /// The start of the range.
    pub address: *mut c_void,
    /// Its length in bytes.
    pub size: usize,
}

/// A call of `mremap`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_mremap {
    /// What the call returns.
    pub result: *mut c_void,
    /// The start of the old range.
    pub address: *mut c_void,
    /// The length before.
    pub old_size: usize,
    /// The length after.
    pub new_size: usize,
    /// `MREMAP_*` bits.
    pub flags: c_int,
    /// The target, with `MREMAP_FIXED`.
    pub new_address: *mut c_void,
}

/// A call of `shmat`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_shmat {
    /// What the call returns.
    pub result: *mut c_void,
    /// The segment.
    pub shmid: c_int,
    /// The address asked for.
    pub shmaddr: *const c_void,
    /// `SHM_*` bits.
    pub shmflg: c_int,
}

/// A call of `shmdt`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_shmdt {
    /// What the call returns.
    pub result: c_int,
    /// Where the segment is attached.
    pub shmaddr: *const c_void,
}

/// A call of `sbrk`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_sbrk {
    /// What the call returns.
    pub result: *mut c_void,
    /// How far the end of the heap moves.
    pub increment: intptr_t,
}

/// A call of `madvise`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_madvise {
    /// What the call returns.
    pub result: c_int,
    /// The start of the range.
    pub addr: *mut c_void,
    /// Its length in bytes.
    pub length: usize,
    /// A `MADV_*` value.
    pub advice: c_int,
}

/// A call of `brk`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_brk {
    /// What the call returns.
    pub result: c_int,
    /// The new end of the heap.
    pub addr: *mut c_void,
}

/// A range that is mapped or unmapped.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_vm {
    /// The start of the range.
    pub address: *mut c_void,
    /// Its length in bytes.
    pub size: usize,
}

/// A range of accelerator memory that is allocated or freed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucm_event_mem_type {
    /// The start of the range.
    pub address: *mut c_void,
    /// Its length in bytes.
    pub size: usize,
    /// The kind of memory.
    pub mem_type: ucs_memory_type_t,
    /// The device that holds it.
    pub sys_dev: ucs_sys_device_t,
    /// Bits of `ucs_mem_flags_t`.
    pub mem_flags: u8,
}

callbacks! {
    /// Receives a memory event. It may run inside the allocator, so it must not allocate.
    fn ucm_event_callback_t(
        event_type: ucm_event_type_t,
        event: *mut ucm_event_t,
        arg: *mut c_void,
    );
}

zeroed_default!(ucm_event_t);
