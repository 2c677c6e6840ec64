//! Sets of CPUs.

use core::ffi::c_ulong;

/// One word of a CPU set.
pub type ucs_cpu_mask_t = c_ulong;

/// How many CPUs a set can name.
pub const UCS_CPU_SETSIZE: usize = 1024;

/// How many CPUs one word names.
pub const UCS_NCPUBITS: usize = ucs_cpu_mask_t::BITS as usize;

/// A set of CPUs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_cpu_set_t {
    /// One bit for each CPU, from the lowest bit of the first word.
    pub ucs_bits: [ucs_cpu_mask_t; UCS_CPU_SETSIZE / UCS_NCPUBITS],
}
