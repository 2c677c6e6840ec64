//! Calling the application's copy of `libcuda`, with the signatures that cudarc has for it.
//!
//! cudarc's own wrappers open whichever `libcuda.so` comes first on the path, which is often the
//! toolkit's stub. They also panic at a missing function, and return a Rust `enum`, which the
//! errors of a later driver do not fit.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulonglong, c_void};
use std::ptr::null;

use cudarc::driver::sys::{self, *};
use ucx_gpu::{Failure, Outcome};

/// Declares the table, and has the compiler compare each signature with cudarc's.
macro_rules! checked_functions {
    ($($name:ident($($argument:ty),*);)*) => {
        ucx_dylib::functions! {
            #[optional]
            pub(crate) struct Functions {
                cuGetErrorName: fn(u32, *mut *const c_char) -> u32;
                $($name: fn($($argument),*) -> u32;)*
            }
        }
        $(const _: unsafe fn($($argument),*) -> CUresult = sys::$name;)*
    };
}

checked_functions! {
    cuCtxGetDevice(*mut CUdevice);
    cuCtxGetFlags(*mut c_uint);
    cuCtxGetId(CUcontext, *mut c_ulonglong);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxSetCurrent(CUcontext);
    cuCtxSetFlags(c_uint);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
    cuDevicePrimaryCtxGetState(CUdevice, *mut c_uint, *mut c_int);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventQuery(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope);
    cuInit(c_uint);
    cuIpcCloseMemHandle(CUdeviceptr);
    cuIpcGetMemHandle(*mut CUipcMemHandle, CUdeviceptr);
    cuIpcOpenMemHandle_v2(*mut CUdeviceptr, CUipcMemHandle, c_uint);
    cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemGetHandleForAddressRange(*mut c_void, CUdeviceptr, usize, CUmemRangeHandleType, c_ulonglong);
    cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    cuMemHostUnregister(*mut c_void);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuPointerGetAttributes(c_uint, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr);
    cuPointerSetAttribute(*const c_void, CUpointer_attribute, CUdeviceptr);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
}

/// Calls the driver, and gives its result code. `None` if it lacks the function.
macro_rules! attempt {
    ($cuda:ident.$name:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: every pointer passed is to a local of the type that the function writes, or is
        // what the caller of an `unsafe` method has vouched for.
        $cuda.functions.$name.map(|function| unsafe { function($($argument),*) })
    };
}

/// The same, with an [`Outcome`].
macro_rules! call {
    ($cuda:ident.$name:ident $arguments:tt) => {
        $cuda.functions.outcome(stringify!($name), $crate::calls::attempt!($cuda.$name $arguments))
    };
}

pub(crate) use {attempt, call};

impl Functions {
    pub(crate) fn outcome(&self, call: &'static str, code: Option<u32>) -> Outcome {
        const STUB_LIBRARY: u32 = CUresult::CUDA_ERROR_STUB_LIBRARY as u32;
        let code = code.ok_or_else(|| Failure::unsupported(call))?;
        let name = match code {
            0 => return Ok(()),
            Failure::NOT_READY => String::new(),
            // That library cannot name its own error.
            STUB_LIBRARY => "CUDA_ERROR_STUB_LIBRARY".to_owned(),
            _ => self.name_of(code).unwrap_or_else(|| "an error".to_owned()),
        };
        Err(Failure { call, code, name })
    }

    fn name_of(&self, code: u32) -> Option<String> {
        let mut name = null();
        // SAFETY: the function leaves null, or a string that lasts for ever.
        unsafe {
            self.cuGetErrorName?(code, &raw mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}
