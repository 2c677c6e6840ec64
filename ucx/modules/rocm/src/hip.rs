//! The part of HIP that the module uses, found at run time.
//!
//! `hip-sys` links to one major version of `libamdhip64`, and fixes that version's numbers for the
//! kinds of memory. A module has to use whichever version the application has loaded.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint};

use ucx_dylib::functions;
use ucx_gpu::{Handle, Native};

pub(crate) const MEMCPY_DEFAULT: c_uint = 4;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const MEM_ATTACH_GLOBAL: c_uint = 1;
pub(crate) const HOST_REGISTER_PORTABLE: c_uint = 1;
pub(crate) const POINTER_ATTRIBUTE_BUFFER_ID: c_uint = 7;

/// `hipRuntimeGetVersion` gives the major version times this, plus less.
pub(crate) const MAJOR: c_int = 10_000_000;

/// `hipPointerAttribute_t`, which has this layout in every version.
#[derive(Default)]
#[repr(C)]
pub(crate) struct PointerAttributes {
    pub(crate) memory_type: c_uint,
    pub(crate) device: c_int,
    device_pointer: usize,
    host_pointer: usize,
    pub(crate) is_managed: c_int,
    allocation_flags: c_uint,
}

/// `hipIpcMemHandle_t`, which is passed by value.
#[repr(C)]
pub(crate) struct IpcHandle(pub(crate) Handle);

// Addresses are passed as `usize`, which every calling convention treats as a pointer.
functions! {
    pub(crate) struct Functions {
        hipRuntimeGetVersion: fn(*mut c_int) -> c_uint;
        hipGetErrorName: fn(c_uint) -> *const c_char;
        hipGetLastError: fn() -> c_uint;
        hipGetDeviceCount: fn(*mut c_int) -> c_uint;
        hipDeviceGetName: fn(*mut c_char, c_int, c_int) -> c_uint;
        hipDeviceGetPCIBusId: fn(*mut c_char, c_int, c_int) -> c_uint;
        hipDeviceTotalMem: fn(*mut usize, c_int) -> c_uint;
        hipGetDevice: fn(*mut c_int) -> c_uint;
        hipSetDevice: fn(c_int) -> c_uint;
        hipThreadExchangeStreamCaptureMode: fn(*mut c_uint) -> c_uint;
        hipPointerGetAttributes: fn(*mut PointerAttributes, usize) -> c_uint;
        hipPointerGetAttribute: fn(*mut u64, c_uint, usize) -> c_uint;
        hipMemGetAddressRange: fn(*mut usize, *mut usize, usize) -> c_uint;
        hipMalloc: fn(*mut usize, usize) -> c_uint;
        hipMallocManaged: fn(*mut usize, usize, c_uint) -> c_uint;
        hipFree: fn(usize) -> c_uint;
        hipHostRegister: fn(usize, usize, c_uint) -> c_uint;
        hipHostUnregister: fn(usize) -> c_uint;
        hipStreamCreateWithFlags: fn(*mut Native, c_uint) -> c_uint;
        hipStreamSynchronize: fn(Native) -> c_uint;
        hipStreamDestroy: fn(Native) -> c_uint;
        hipMemcpyAsync: fn(usize, usize, usize, c_uint, Native) -> c_uint;
        hipEventCreateWithFlags: fn(*mut Native, c_uint) -> c_uint;
        hipEventRecord: fn(Native, Native) -> c_uint;
        hipEventQuery: fn(Native) -> c_uint;
        hipEventSynchronize: fn(Native) -> c_uint;
        hipEventDestroy: fn(Native) -> c_uint;
        hipIpcGetMemHandle: fn(*mut IpcHandle, usize) -> c_uint;
        hipIpcOpenMemHandle: fn(*mut usize, IpcHandle, c_uint) -> c_uint;
        hipIpcCloseMemHandle: fn(usize) -> c_uint;
    }
}
