//! The calls to `libcuda`. All work is done in the primary context of the memory's device.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys::{self, CUpointer_attribute as Attribute};
use ucx_dylib::Library;
use ucx_gpu::{
    Driver, Entry, Extent, Failure, Handle, Identity, Native, Outcome, State, lock, text_from,
};
use ucx_module::accelerator::{Device, Kind};

use crate::calls::{Functions, attempt, call};

/// An attribute of an address, and room for its value: of its type, or a zeroed one that is wider.
macro_rules! wanted {
    ($($attribute:ident: $value:ident),* $(,)?) => {
        [$((Attribute::$attribute, (&raw mut $value).cast())),*]
    };
}

pub(crate) struct Cuda {
    functions: Functions,
    /// The primary contexts that we have retained, by their devices' numbers.
    contexts: Mutex<BTreeMap<u32, usize>>,
}

impl Cuda {
    /// It needs no context, and gives zeros for the host's memory.
    fn query(&self, address: usize, wanted: [(Attribute, *mut c_void); 4]) -> Option<u32> {
        let (mut names, mut values) = (wanted.map(|it| it.0), wanted.map(|it| it.1));
        let (names, values) = (names.as_mut_ptr(), values.as_mut_ptr());
        attempt!(self.cuPointerGetAttributes(4, names, values, address as u64))
    }

    fn device_of(&self, ordinal: u32) -> Outcome<sys::CUdevice> {
        let mut device = 0;
        call!(self.cuDeviceGet(&raw mut device, ordinal as c_int)).map(|()| device)
    }

    fn push(&self, context: sys::CUcontext) -> Outcome<Entry> {
        let mut epoch = 0;
        call!(self.cuCtxGetId(context, &raw mut epoch))?;
        call!(self.cuCtxPushCurrent_v2(context))?;
        Ok(Entry {
            epoch,
            previous: 0,
            capture_mode: self.exchange_capture_mode(Entry::RELAXED_CAPTURE),
        })
    }

    fn exchange_capture_mode(&self, mut mode: u32) -> u32 {
        let _ = call!(self.cuThreadExchangeStreamCaptureMode((&raw mut mode).cast()));
        mode
    }

    /// Otherwise a `cudaMemcpy` into the buffer may return before it is done, and our stream or an
    /// HCA would overtake it. The buffer's context is current.
    fn make_copies_synchronous(&self, address: usize) -> Outcome {
        const SYNCHRONOUS: u32 = sys::CUctx_flags::CU_CTX_SYNC_MEMOPS as u32;
        /// Every context reports it, and it is not one of those that can be set.
        const MAP_HOST: u32 = sys::CUctx_flags::CU_CTX_MAP_HOST as u32;
        let (on, attribute) = (1u32, Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        let on = (&raw const on).cast();
        // Virtual memory does not have the attribute. From CUDA 12.1 a whole context can.
        call!(self.cuPointerSetAttribute(on, attribute, address as u64)).or_else(|_| {
            let mut flags = 0;
            call!(self.cuCtxGetFlags(&raw mut flags))?;
            match flags & SYNCHRONOUS {
                0 => call!(self.cuCtxSetFlags(flags & !MAP_HOST | SYNCHRONOUS)),
                _ => Ok(()),
            }
        })
    }

    fn primary_context(&self, ordinal: u32) -> Outcome<sys::CUcontext> {
        let mut contexts = lock(&self.contexts);
        // A reset leaves our reference, but only retaining brings the context back.
        if let Some(&context) = contexts.get(&ordinal).filter(|_| self.is_live(ordinal)) {
            return Ok(context as sys::CUcontext);
        }
        let (mut context, device) = (null_mut(), self.device_of(ordinal)?);
        call!(self.cuDevicePrimaryCtxRetain(&raw mut context, device))?;
        contexts.insert(ordinal, context as usize);
        Ok(context)
    }
}

impl Driver for Cuda {
    const LIBRARY: &str = "libcuda.so";
    const FILES: &[&str] = &["libcuda.so.1", "libcuda.so"];

    fn state() -> &'static State<Self> {
        static STATE: State<Cuda> = State::new();
        &STATE
    }

    fn bind(library: Library) -> Result<Self, String> {
        let functions = Functions::from(|name| library.symbol(name));
        // The newest of the functions that are needed.
        if functions.cuCtxGetId.is_none() {
            return Err("the library lacks cuCtxGetId, and CUDA 12 is needed".to_owned());
        }
        let contexts = Mutex::default();
        Ok(Self {
            functions,
            contexts,
        })
    }

    fn initialise(&self) -> Outcome<u32> {
        let mut count = 0;
        call!(self.cuInit(0))?;
        call!(self.cuDeviceGetCount(&raw mut count)).map(|()| count as u32)
    }

    fn describe(&self, device: u32) -> Outcome<Device> {
        let (device, mut bytes) = (self.device_of(device)?, 0);
        call!(self.cuDeviceTotalMem_v2(&raw mut bytes, device))?;
        Ok(Device {
            name: text_from(|text, len| call!(self.cuDeviceGetName(text, len, device)))?,
            bus: text_from(|text, len| call!(self.cuDeviceGetPCIBusId(text, len, device)))?,
            bytes: bytes as u64,
        })
    }

    fn identify(&self, address: usize) -> Option<Identity> {
        let (mut physical, mut is_managed, mut device, mut buffer) = (0u32, 0u32, 0i32, 0u64);
        let wanted = wanted! {
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE: physical,
            CU_POINTER_ATTRIBUTE_IS_MANAGED: is_managed,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: device,
            CU_POINTER_ATTRIBUTE_BUFFER_ID: buffer,
        };
        let kind = match (self.query(address, wanted)?, physical, is_managed) {
            (1.., ..) | (_, 0, _) => return None,
            (_, _, 1..) => Kind::MANAGED,
            _ if physical == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u32 => Kind::PINNED,
            _ => Kind::DEVICE,
        };
        let device = device.max(0) as u32;
        Some(Identity {
            kind,
            device,
            buffer,
        })
    }

    fn adopt(&self, address: usize, device: u32) -> Outcome<Extent> {
        let (mut start, mut len, mut is_plain) = (0u64, 0usize, 0u32);
        let mut context: sys::CUcontext = null_mut();
        let wanted = wanted! {
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: start,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE: len,
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: is_plain,
            CU_POINTER_ATTRIBUTE_CONTEXT: context,
        };
        let code = self.query(address, wanted);
        self.functions.outcome("cuPointerGetAttributes", code)?;
        // Stream-ordered and virtual memory belong to no context.
        let entry = match context.is_null() {
            true => self.is_live(device).then(|| self.enter(device)),
            false => Some(self.push(context)),
        };
        if let Some(Ok(entry)) = entry {
            if let Err(failure) = self.make_copies_synchronous(address) {
                tracing::debug!("cudaMemcpy to {address:#x} may return early: {failure}");
            }
            self.leave(entry);
        }
        Ok(Extent {
            range: start as usize..start as usize + len,
            is_plain: is_plain != 0,
        })
    }

    fn current_device(&self) -> Option<u32> {
        let mut current = 0;
        call!(self.cuCtxGetDevice(&raw mut current)).ok()?;
        let mut devices = (0..).map_while(|ordinal| Some((ordinal, self.device_of(ordinal).ok()?)));
        devices
            .find(|&(_, device)| device == current)
            .map(|(ordinal, _)| ordinal)
    }

    fn is_live(&self, device: u32) -> bool {
        let (mut flags, mut is_active) = (0, 0);
        let ask =
            |it| call!(self.cuDevicePrimaryCtxGetState(it, &raw mut flags, &raw mut is_active));
        self.device_of(device).and_then(ask).is_ok() && is_active != 0
    }

    fn enter(&self, device: u32) -> Outcome<Entry> {
        self.push(self.primary_context(device)?)
    }

    fn leave(&self, entry: Entry) {
        self.exchange_capture_mode(entry.capture_mode);
        let mut context = null_mut();
        let _ = call!(self.cuCtxPopCurrent_v2(&raw mut context));
    }

    fn select(&self, device: u32) -> Outcome {
        let context = self.primary_context(device)?;
        call!(self.cuCtxSetCurrent(context))
    }

    fn allocate(&self, is_managed: bool, len: usize) -> Outcome<usize> {
        let (mut address, anywhere) = (0, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        match is_managed {
            true => call!(self.cuMemAllocManaged(&raw mut address, len, anywhere))?,
            false => call!(self.cuMemAlloc_v2(&raw mut address, len))?,
        }
        Ok(address as usize)
    }

    unsafe fn free(&self, address: usize) -> Outcome {
        call!(self.cuMemFree_v2(address as u64))
    }

    unsafe fn pin(&self, address: usize, len: usize) -> Outcome {
        call!(self.cuMemHostRegister_v2(address as *mut _, len, sys::CU_MEMHOSTREGISTER_PORTABLE))
    }

    unsafe fn unpin(&self, address: usize) -> Outcome {
        call!(self.cuMemHostUnregister(address as *mut _))
    }

    fn new_stream(&self) -> Outcome<Native> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING);
        call!(self.cuStreamCreate(&raw mut stream, flags as u32)).map(|()| stream.cast())
    }

    unsafe fn drain(&self, stream: Native) -> Outcome {
        call!(self.cuStreamSynchronize(stream.cast()))
    }

    unsafe fn destroy_stream(&self, stream: Native) -> Outcome {
        call!(self.cuStreamDestroy_v2(stream.cast()))
    }

    unsafe fn copy(&self, stream: Native, to: usize, from: usize, len: usize) -> Outcome {
        call!(self.cuMemcpyAsync(to as u64, from as u64, len, stream.cast()))
    }

    fn new_event(&self) -> Outcome<Native> {
        let (mut event, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
        call!(self.cuEventCreate(&raw mut event, flags as u32)).map(|()| event.cast())
    }

    unsafe fn record(&self, event: Native, stream: Native) -> Outcome {
        call!(self.cuEventRecord(event.cast(), stream.cast()))
    }

    unsafe fn check(&self, event: Native, waits: bool) -> Outcome {
        match waits {
            true => call!(self.cuEventSynchronize(event.cast())),
            false => call!(self.cuEventQuery(event.cast())),
        }
    }

    unsafe fn destroy_event(&self, event: Native) -> Outcome {
        call!(self.cuEventDestroy_v2(event.cast()))
    }

    fn export(&self, base: usize) -> Outcome<Handle> {
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        call!(self.cuIpcGetMemHandle(&raw mut handle, base as u64))?;
        Ok(handle.reserved.map(|byte| byte.to_ne_bytes()[0]))
    }

    fn import(&self, handle: &Handle) -> Outcome<usize> {
        let reserved = handle.map(|byte| c_char::from_ne_bytes([byte]));
        let (mut base, flags) = (0, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        call!(self.cuIpcOpenMemHandle_v2(
            &raw mut base,
            sys::CUipcMemHandle { reserved },
            flags as u32
        ))?;
        Ok(base as usize)
    }

    unsafe fn unimport(&self, base: usize) -> Outcome {
        call!(self.cuIpcCloseMemHandle(base as u64))
    }

    fn export_pages(&self, device: u32, pages: Range<usize>) -> Outcome<(OwnedFd, u64)> {
        let (device, mut has_it, mut descriptor) = (self.device_of(device)?, 1, -1);
        let dma_buf = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED;
        let _ = call!(self.cuDeviceGetAttribute(&raw mut has_it, dma_buf, device));
        if has_it == 0 {
            return Err(Failure::unsupported("cuMemGetHandleForAddressRange"));
        }
        call!(self.cuMemGetHandleForAddressRange(
            (&raw mut descriptor).cast::<c_void>(),
            pages.start as u64,
            pages.len(),
            sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
            0
        ))?;
        // SAFETY: the driver has just opened it for us.
        Ok((unsafe { OwnedFd::from_raw_fd(descriptor) }, 0))
    }

    fn flush_rdma_writes(&self) -> Outcome {
        use sys::{
            CUflushGPUDirectRDMAWritesScope as Scope, CUflushGPUDirectRDMAWritesTarget as Of,
        };
        call!(self.cuFlushGPUDirectRDMAWrites(
            Of::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
            Scope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES
        ))
    }
}
