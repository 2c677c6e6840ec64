//! The calls to CUDA and HIP that the GPU modules do not make for the library itself.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null;

use anyhow::{Context, Result, bail};
use ucx_dylib::functions;
use ucx_uct::module::Gpu;

use super::compiler::Compiler;

/// A stream, an event, a module, a function or a context.
pub type Handle = usize;

const PEER_ACCESS_ALREADY_ENABLED: c_int = 704;
const HIP_COPY_BY_ANY_MEANS: c_uint = 4;
/// `hipMemcpyDeviceToDeviceNoCU`.
const HIP_COPY_BY_DMA: c_uint = 1024;
/// What a version from before that may answer: an invalid value, or an invalid direction.
const HIP_UNKNOWN_MEANS: [c_int; 2] = [1, 21];

functions! {
    pub struct Calls {
        attribute = c"cuDeviceGetAttribute" | c"hipDeviceGetAttribute": fn(*mut c_int, c_int, c_int) -> c_int;
        can_reach = c"cuDeviceCanAccessPeer" | c"hipDeviceCanAccessPeer": fn(*mut c_int, c_int, c_int) -> c_int;
        register = c"cuMemHostRegister_v2" | c"hipHostRegister": fn(usize, usize, c_uint) -> c_int;
        mapped_at = c"cuMemHostGetDevicePointer_v2" | c"hipHostGetDevicePointer": fn(*mut usize, usize, c_uint) -> c_int;
        unregister = c"cuMemHostUnregister" | c"hipHostUnregister": fn(usize) -> c_int;
        synchronize = c"cuStreamSynchronize" | c"hipStreamSynchronize": fn(Handle) -> c_int;
        new_event = c"cuEventCreate" | c"hipEventCreateWithFlags": fn(*mut Handle, c_uint) -> c_int;
        record = c"cuEventRecord" | c"hipEventRecord": fn(Handle, Handle) -> c_int;
        elapsed = c"cuEventElapsedTime" | c"hipEventElapsedTime": fn(*mut f32, Handle, Handle) -> c_int;
        destroy_event = c"cuEventDestroy_v2" | c"hipEventDestroy": fn(Handle) -> c_int;
        load = c"cuModuleLoadData" | c"hipModuleLoadData": fn(*mut Handle, *const u8) -> c_int;
        function = c"cuModuleGetFunction" | c"hipModuleGetFunction": fn(*mut Handle, Handle, *const c_char) -> c_int;
        launch = c"cuLaunchKernel" | c"hipModuleLaunchKernel":
            fn(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, usize) -> c_int;
    }
}

functions! {
    pub struct Cuda {
        error_name = c"cuGetErrorName": fn(c_int, *mut *const c_char) -> c_int;
        version = c"cuDriverGetVersion": fn(*mut c_int) -> c_int;
        copy = c"cuMemcpyAsync": fn(usize, usize, usize, Handle) -> c_int;
        context = c"cuCtxGetCurrent": fn(*mut Handle) -> c_int;
        enable_peer = c"cuCtxEnablePeerAccess": fn(Handle, c_uint) -> c_int;
        set_attribute = c"cuFuncSetAttribute": fn(Handle, c_int, c_int) -> c_int;
    }
}

functions! {
    pub struct Hip {
        error_name = c"hipGetErrorName": fn(c_int) -> *const c_char;
        copy = c"hipMemcpyAsync": fn(usize, usize, usize, c_uint, Handle) -> c_int;
        enable_peer = c"hipDeviceEnablePeerAccess": fn(c_int, c_uint) -> c_int;
        allocate = c"hipExtMallocWithFlags": fn(*mut usize, usize, c_uint) -> c_int;
        free = c"hipFree": fn(usize) -> c_int;
    }
}

functions! {
    struct Batches {
        copy = c"cuMemcpyBatchAsync" | c"hipMemcpyBatchAsync":
            fn(*const usize, *const usize, *const usize, usize, *const [u32; 6], *const usize, usize, *mut usize, Handle) -> c_int;
    }
}

pub enum Vendor {
    Nvidia(Cuda),
    Amd(Hip),
}

/// Copies, as the driver takes a batch of them.
#[derive(Default)]
pub struct Copies {
    pub to: Vec<usize>,
    pub from: Vec<usize>,
    pub lengths: Vec<usize>,
    /// Whether both ends of each are in the GPUs' own memory.
    pub on_devices: Vec<bool>,
}

pub struct Driver {
    pub module: Gpu,
    pub calls: Calls,
    pub vendor: Vendor,
    batches: Option<Batches>,
}

impl Driver {
    pub fn new(module: Gpu) -> Result<Self> {
        let find = |name: &CStr| module.symbol(name);
        let vendor = if module.name() == "cuda" {
            Vendor::Nvidia(Cuda::from(find)?)
        } else {
            Vendor::Amd(Hip::from(find)?)
        };
        Ok(Self {
            module,
            calls: Calls::from(find)?,
            vendor,
            batches: Batches::from(find).ok(),
        })
    }

    pub fn compiler(&self) -> Result<Compiler> {
        let (Vendor::Nvidia(cuda), mut version) = (&self.vendor, 0) else {
            return Compiler::for_amd();
        };
        // SAFETY: the call writes one number.
        self.check("ask for CUDA's version", unsafe {
            (cuda.version)(&mut version)
        })?;
        Compiler::for_nvidia(version / 1000)
    }

    pub fn is_cuda(&self) -> bool {
        matches!(self.vendor, Vendor::Nvidia(_))
    }

    pub fn has_batches(&self) -> bool {
        self.batches.is_some()
    }

    /// Turns the result of the call that does `action` into an error.
    pub fn check(&self, action: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: both give a constant C string, or none.
        let name = unsafe {
            match &self.vendor {
                Vendor::Nvidia(cuda) => _ = (cuda.error_name)(code, &mut name),
                Vendor::Amd(hip) => name = (hip.error_name)(code),
            }
            if name.is_null() {
                c""
            } else {
                CStr::from_ptr(name)
            }
        };
        bail!("cannot {action}: error {code} {}", name.to_string_lossy())
    }

    /// Makes a device current on this thread.
    pub fn select(&self, device: u32) -> Result<()> {
        self.module
            .select(device)
            .with_context(|| format!("cannot use GPU {device}"))
    }

    pub fn attribute(&self, device: u32, name: c_int) -> Result<usize> {
        let mut value = 0;
        // SAFETY: the call writes one number.
        self.check("ask about a GPU", unsafe {
            (self.calls.attribute)(&mut value, name, device as c_int)
        })?;
        Ok(value.try_into()?)
    }

    pub fn can_reach(&self, device: u32, peer: u32) -> bool {
        let mut can = 0;
        // SAFETY: the call writes one number.
        device == peer
            || (unsafe { (self.calls.can_reach)(&mut can, device as c_int, peer as c_int) } == 0
                && can != 0)
    }

    /// Lets `device` use the memory of another, and leaves it current.
    pub fn enable_peer(&self, device: u32, peer: u32) -> Result<()> {
        self.select(peer)?;
        // SAFETY: the calls take numbers, and a context that the driver has just named.
        let code = unsafe {
            match &self.vendor {
                Vendor::Nvidia(cuda) => {
                    let mut context = 0;
                    self.check("find a context", (cuda.context)(&mut context))?;
                    self.select(device)?;
                    (cuda.enable_peer)(context, 0)
                }
                Vendor::Amd(hip) => self
                    .select(device)
                    .map(|()| (hip.enable_peer)(peer as c_int, 0))?,
            }
        };
        self.check(
            "enable peer access",
            if code == PEER_ACCESS_ALREADY_ENABLED {
                0
            } else {
                code
            },
        )
    }

    /// # Safety
    /// As for [`copy_batch`](Self::copy_batch).
    pub unsafe fn copy_each(&self, copies: &Copies, stream: Handle) -> Result<()> {
        for (nth, &len) in copies.lengths.iter().enumerate() {
            let (to, from) = (copies.to[nth], copies.from[nth]);
            // SAFETY: the stream exists, and the memory lasts until it has done the copy.
            self.check("start a copy", unsafe {
                match &self.vendor {
                    Vendor::Nvidia(cuda) => (cuda.copy)(to, from, len, stream),
                    // Left to itself, HIP copies within a GPU with a kernel.
                    Vendor::Amd(hip) => copies.on_devices[nth]
                        .then(|| (hip.copy)(to, from, len, HIP_COPY_BY_DMA, stream))
                        .filter(|code| !HIP_UNKNOWN_MEANS.contains(code))
                        .unwrap_or_else(|| {
                            (hip.copy)(to, from, len, HIP_COPY_BY_ANY_MEANS, stream)
                        }),
                }
            })?;
        }
        Ok(())
    }

    /// # Safety
    /// The stream must exist, and the memory must last until the stream has done the copies.
    pub unsafe fn copy_batch(&self, copies: &Copies, stream: Handle) -> Result<()> {
        // CUDA must be told that sources are read in the stream's order. HIP takes no attributes.
        let (in_order, mut failed) = ([1, 0, 0, 0, 0, 0], 0);
        let (attributes, firsts, count) = if self.is_cuda() {
            (&raw const in_order, std::ptr::from_ref(&0_usize), 1)
        } else {
            (null(), null(), 0)
        };
        let (
            batches,
            Copies {
                to, from, lengths, ..
            },
        ) = (
            self.batches.as_ref().context("the driver has no batches")?,
            copies,
        );
        assert!(to.len() == lengths.len() && from.len() == lengths.len());
        // SAFETY: the arrays are equally long, and the caller vouches for the rest.
        let code = unsafe {
            (batches.copy)(
                to.as_ptr(),
                from.as_ptr(),
                lengths.as_ptr(),
                to.len(),
                attributes,
                firsts,
                count,
                &mut failed,
                stream,
            )
        };
        self.check("start a batch of copies", code)
    }
}
