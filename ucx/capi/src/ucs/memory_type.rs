//! Kinds of memory as text.

use std::ffi::c_char;

/// The short name of each kind, then `unknown`, then a null pointer.
#[unsafe(no_mangle)]
pub static mut ucs_memory_type_names: [*const c_char; 12] = [
    c"host".as_ptr(),
    c"cuda".as_ptr(),
    c"cuda-managed".as_ptr(),
    c"rocm".as_ptr(),
    c"rocm-managed".as_ptr(),
    c"rdma".as_ptr(),
    c"ze-host".as_ptr(),
    c"ze-device".as_ptr(),
    c"ze-managed".as_ptr(),
    c"gaudi".as_ptr(),
    c"unknown".as_ptr(),
    std::ptr::null(),
];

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
