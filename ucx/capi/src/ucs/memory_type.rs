//! Kinds of memory as text.

use std::ffi::{CStr, c_char};

use super::text::name_table;

/// The short name of each kind, in the order of their numbers.
pub(crate) const MEMORY_TYPE_NAMES: [&CStr; 11] = [
    c"host",
    c"cuda",
    c"cuda-managed",
    c"rocm",
    c"rocm-managed",
    c"rdma",
    c"ze-host",
    c"ze-device",
    c"ze-managed",
    c"gaudi",
    c"unknown",
];

/// The short name of each kind, then `unknown`, then a null pointer.
#[unsafe(no_mangle)]
pub static mut ucs_memory_type_names: [*const c_char; 12] = name_table(&MEMORY_TYPE_NAMES);

/// A few words about each kind, then `unknown`.
#[unsafe(no_mangle)]
pub static mut ucs_memory_type_descs: [*const c_char; 11] = [
    c"System memory".as_ptr(),
    c"Memory of an NVIDIA GPU".as_ptr(),
    c"Memory that CUDA manages".as_ptr(),
    c"Memory of an AMD GPU".as_ptr(),
    c"Memory that ROCm manages".as_ptr(),
    c"Memory of an HCA".as_ptr(),
    c"Host memory from Level Zero".as_ptr(),
    c"Memory of a Level Zero device".as_ptr(),
    c"Memory that Level Zero manages".as_ptr(),
    c"Memory of a Gaudi accelerator".as_ptr(),
    c"unknown".as_ptr(),
];
