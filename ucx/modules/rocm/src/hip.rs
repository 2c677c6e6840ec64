//! The part of HIP that the module uses, found at run time.
//!
//! `hip-sys` links to one major version of `libamdhip64`, and fixes that version's numbers for the
//! kinds of memory. A module has to use whichever version the application has loaded.

#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

use ucx_gpu::{Handle, Library, Native};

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

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub(crate) struct Functions {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Functions {
            pub(crate) fn of(library: Library) -> Result<Self, String> {
                Ok(Self {$($name: {
                    let name = CStr::from_bytes_until_nul(concat!(stringify!($name), "\0").as_bytes());
                    let symbol = library.symbol(name.unwrap_or_default())?;
                    // SAFETY: this is the function's type in HIP's header.
                    unsafe {
                        std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn($($argument),*) -> $result>(symbol)
                    }
                },)*})
            }
        }
    };
}

// Addresses are passed as `usize`, which every calling convention treats as a pointer.
functions! {
    hipRuntimeGetVersion(*mut c_int) -> c_uint;
    hipGetErrorName(c_uint) -> *const c_char;
    hipGetLastError() -> c_uint;
    hipGetDeviceCount(*mut c_int) -> c_uint;
    hipDeviceGetName(*mut c_char, c_int, c_int) -> c_uint;
    hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_uint;
    hipDeviceTotalMem(*mut usize, c_int) -> c_uint;
    hipGetDevice(*mut c_int) -> c_uint;
    hipSetDevice(c_int) -> c_uint;
    hipThreadExchangeStreamCaptureMode(*mut c_uint) -> c_uint;
    hipPointerGetAttributes(*mut PointerAttributes, usize) -> c_uint;
    hipPointerGetAttribute(*mut u64, c_uint, usize) -> c_uint;
    hipMemGetAddressRange(*mut usize, *mut usize, usize) -> c_uint;
    hipMalloc(*mut usize, usize) -> c_uint;
    hipMallocManaged(*mut usize, usize, c_uint) -> c_uint;
    hipFree(usize) -> c_uint;
    hipHostRegister(usize, usize, c_uint) -> c_uint;
    hipHostUnregister(usize) -> c_uint;
    hipStreamCreateWithFlags(*mut Native, c_uint) -> c_uint;
    hipStreamSynchronize(Native) -> c_uint;
    hipStreamDestroy(Native) -> c_uint;
    hipMemcpyAsync(usize, usize, usize, c_uint, Native) -> c_uint;
    hipEventCreateWithFlags(*mut Native, c_uint) -> c_uint;
    hipEventRecord(Native, Native) -> c_uint;
    hipEventQuery(Native) -> c_uint;
    hipEventSynchronize(Native) -> c_uint;
    hipEventDestroy(Native) -> c_uint;
    hipIpcGetMemHandle(*mut IpcHandle, usize) -> c_uint;
    hipIpcOpenMemHandle(*mut usize, IpcHandle, c_uint) -> c_uint;
    hipIpcCloseMemHandle(usize) -> c_uint;
}
