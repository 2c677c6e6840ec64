//! Sets of processors.

use core::ffi::c_ulong;

/// One word of a processor set.
pub type ucs_cpu_mask_t = c_ulong;

/// How many processors a set can name.
pub const UCS_CPU_SETSIZE: usize = 1024;

/// How many processors one word names.
pub const UCS_NCPUBITS: usize = ucs_cpu_mask_t::BITS as usize;

/// A set of processors.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_cpu_set_t {
    /// One bit for each processor, from the lowest bit of the first word.
    pub ucs_bits: [ucs_cpu_mask_t; UCS_CPU_SETSIZE / UCS_NCPUBITS],
}

zeroed_default!(ucs_cpu_set_t);
