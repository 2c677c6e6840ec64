//! Kinds of memory.

use core::ffi::c_uint;

c_enum! {
    /// Where a buffer lives.
    typedef enum ucs_memory_type: c_uint {
        /// Ordinary memory.
        UCS_MEMORY_TYPE_HOST = 0,
        /// On an NVIDIA GPU.
        UCS_MEMORY_TYPE_CUDA = 1,
        /// Moved between the host and NVIDIA GPUs by the driver.
        UCS_MEMORY_TYPE_CUDA_MANAGED = 2,
        /// On an AMD GPU.
        UCS_MEMORY_TYPE_ROCM = 3,
        /// Moved between the host and AMD GPUs by the driver.
        UCS_MEMORY_TYPE_ROCM_MANAGED = 4,
        /// On a NIC.
        UCS_MEMORY_TYPE_RDMA = 5,
        /// On the host, allocated through Level Zero.
        UCS_MEMORY_TYPE_ZE_HOST = 6,
        /// On a Level Zero device.
        UCS_MEMORY_TYPE_ZE_DEVICE = 7,
        /// Moved between the host and Level Zero devices by the driver.
        UCS_MEMORY_TYPE_ZE_MANAGED = 8,
        /// On a Gaudi accelerator.
        UCS_MEMORY_TYPE_GAUDI = 9,
        /// The number of kinds.
        UCS_MEMORY_TYPE_LAST = 10,
        /// Leaves it to the library to find out.
        UCS_MEMORY_TYPE_UNKNOWN = UCS_MEMORY_TYPE_LAST,
    } ucs_memory_type_t;

    /// Properties of an allocation.
    typedef enum ucs_mem_flags: c_uint {
        /// A device can register it.
        UCS_MEM_FLAG_REGISTRABLE = 1 << 0,
    } ucs_mem_flags_t;
}

/// One bit for each kind of memory that the CPU reads and writes directly.
pub const UCS_MEMORY_TYPES_CPU_ACCESSIBLE: u64 = (1 << UCS_MEMORY_TYPE_HOST)
    | (1 << UCS_MEMORY_TYPE_ROCM_MANAGED)
    | (1 << UCS_MEMORY_TYPE_ZE_HOST)
    | (1 << UCS_MEMORY_TYPE_ZE_MANAGED);
