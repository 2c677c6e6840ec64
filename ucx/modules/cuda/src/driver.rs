//! The calls to `libcuda`. All work is done in the primary context of the memory's device.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use cudarc::driver::sys::{self, CUpointer_attribute as Attribute};
use ucx_gpu::{
    Driver, Entry, Failure, Handle, Identity, Library, Native, Outcome, State, lock, text_from,
};
use ucx_module::accelerator::{Device, Kind};

/// cudarc panics at the first call of a function that is missing, so each is looked for first.
/// `cuCtxGetId` is the newest, from CUDA 12.0.
const FUNCTIONS: &str = "cuCtxGetId cuCtxGetDevice cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 \
    cuCtxSetCurrent cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetPCIBusId \
    cuDevicePrimaryCtxGetState cuDevicePrimaryCtxRetain cuDeviceTotalMem_v2 cuEventCreate \
    cuEventDestroy_v2 cuEventQuery cuEventRecord cuEventSynchronize cuGetErrorName cuInit \
    cuIpcCloseMemHandle cuIpcGetMemHandle cuIpcOpenMemHandle_v2 cuMemAllocManaged cuMemAlloc_v2 \
    cuMemFree_v2 cuMemHostRegister_v2 cuMemHostUnregister cuMemcpyAsync cuPointerGetAttributes \
    cuPointerSetAttribute cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize";

const STUB_LIBRARY: u32 = sys::CUresult::CUDA_ERROR_STUB_LIBRARY as u32;

/// Calls the driver. Every pointer passed is to a local of the type that the function writes, or
/// is what the caller of an `unsafe` method has vouched for.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        // SAFETY: see above.
        let result = unsafe { sys::$function($($argument),*) };
        outcome(stringify!($function), result)
    }};
}

fn outcome(call: &'static str, result: sys::CUresult) -> Outcome {
    let code = result as u32;
    let name = match code {
        0 => return Ok(()),
        Failure::NOT_READY => String::new(),
        // That library cannot name its own error.
        STUB_LIBRARY => "CUDA_ERROR_STUB_LIBRARY".to_owned(),
        _ => {
            let mut name = null();
            // SAFETY: the driver leaves null, or a string that lasts for ever.
            unsafe {
                sys::cuGetErrorName(result, &raw mut name);
                let name = if name.is_null() {
                    c"an error"
                } else {
                    CStr::from_ptr(name)
                };
                name.to_string_lossy().into_owned()
            }
        }
    };
    Err(Failure { call, code, name })
}

/// Asks for attributes of an address, each with room for its value.
fn query<const N: usize>(address: usize, wanted: [(Attribute, *mut c_void); N]) -> sys::CUresult {
    let (mut names, mut values) = (wanted.map(|it| it.0), wanted.map(|it| it.1));
    // SAFETY: each value has the type that its attribute has, or is a zeroed one that is wider.
    unsafe {
        sys::cuPointerGetAttributes(
            N as u32,
            names.as_mut_ptr(),
            values.as_mut_ptr(),
            address as u64,
        )
    }
}

fn device_of(ordinal: u32) -> Outcome<sys::CUdevice> {
    let mut device = 0;
    call!(cuDeviceGet(&raw mut device, ordinal as c_int)).map(|()| device)
}

pub(crate) struct Cuda {
    /// The primary contexts that we have retained, by their devices' numbers.
    contexts: Mutex<BTreeMap<u32, usize>>,
}

impl Cuda {
    fn primary_context(&self, ordinal: u32) -> Outcome<sys::CUcontext> {
        let mut contexts = lock(&self.contexts);
        // A reset leaves our reference, but only retaining brings the context back.
        if let Some(&context) = contexts.get(&ordinal).filter(|_| self.is_live(ordinal)) {
            return Ok(context as sys::CUcontext);
        }
        let (mut context, device) = (null_mut(), device_of(ordinal)?);
        call!(cuDevicePrimaryCtxRetain(&raw mut context, device))?;
        contexts.insert(ordinal, context as usize);
        Ok(context)
    }
}

impl Driver for Cuda {
    const LIBRARY: &str = "libcuda.so";
    const FILES: &[&CStr] = &[c"libcuda.so.1", c"libcuda.so"];

    fn state() -> &'static State<Self> {
        static STATE: State<Cuda> = State::new();
        &STATE
    }

    fn bind(library: Library) -> Result<Self, String> {
        for name in FUNCTIONS.split_whitespace().flat_map(CString::new) {
            library
                .symbol(&name)
                .map_err(|why| format!("{why}, and CUDA 12 is needed"))?;
        }
        // cudarc opens the driver by itself, and prefers the name libcuda.so.
        // SAFETY: opening a driver only runs its constructors, and the symbol is not called.
        let theirs = unsafe {
            let symbol = || sys::culib().get::<*mut c_void>(b"cuInit\0".as_slice()).ok();
            sys::is_culib_present().then(symbol).flatten().map(|it| *it)
        };
        if theirs != Some(library.symbol(c"cuInit")?.as_ptr()) {
            return Err(
                "libcuda.so and libcuda.so.1 are different files, so the toolkit's stubs \
                        should be taken off LD_LIBRARY_PATH"
                    .to_owned(),
            );
        }
        let contexts = Mutex::default();
        Ok(Self { contexts })
    }

    fn initialise(&self) -> Outcome<u32> {
        let mut count = 0;
        call!(cuInit(0))?;
        call!(cuDeviceGetCount(&raw mut count)).map(|()| count as u32)
    }

    fn describe(&self, device: u32) -> Outcome<Device> {
        let (device, mut bytes) = (device_of(device)?, 0);
        call!(cuDeviceTotalMem_v2(&raw mut bytes, device))?;
        Ok(Device {
            name: text_from(|text, len| call!(cuDeviceGetName(text, len, device)))?,
            bus: text_from(|text, len| call!(cuDeviceGetPCIBusId(text, len, device)))?,
            bytes: bytes as u64,
        })
    }

    fn identify(&self, address: usize) -> Option<Identity> {
        let (mut physical, mut is_managed, mut device, mut buffer) = (0u32, 0u32, 0i32, 0u64);
        let result = query(
            address,
            [
                (
                    Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                    (&raw mut physical).cast(),
                ),
                (
                    Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
                    (&raw mut is_managed).cast(),
                ),
                (
                    Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                    (&raw mut device).cast(),
                ),
                (
                    Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID,
                    (&raw mut buffer).cast(),
                ),
            ],
        );
        let kind = match (result as u32, physical, is_managed) {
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

    fn adopt(&self, address: usize) -> Outcome<Range<usize>> {
        // Without this a cudaMemcpy into the buffer may return before it is done, and our stream
        // would overtake it. Stream-ordered and mapped memory do not have the attribute.
        let (on, attribute) = (1u32, Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        let _ = call!(cuPointerSetAttribute(
            (&raw const on).cast(),
            attribute,
            address as u64
        ));
        let (mut start, mut len) = (0u64, 0usize);
        let wanted = [
            (
                Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                (&raw mut start).cast(),
            ),
            (
                Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                (&raw mut len).cast(),
            ),
        ];
        outcome("cuPointerGetAttributes", query(address, wanted))?;
        Ok(start as usize..start as usize + len)
    }

    fn current_device(&self) -> Option<u32> {
        let mut current = 0;
        call!(cuCtxGetDevice(&raw mut current)).ok()?;
        let mut devices = (0..).map_while(|ordinal| Some((ordinal, device_of(ordinal).ok()?)));
        devices
            .find(|&(_, device)| device == current)
            .map(|(ordinal, _)| ordinal)
    }

    fn is_live(&self, device: u32) -> bool {
        let (mut flags, mut is_active) = (0, 0);
        let ask = |it| {
            call!(cuDevicePrimaryCtxGetState(
                it,
                &raw mut flags,
                &raw mut is_active
            ))
        };
        device_of(device).and_then(ask).is_ok() && is_active != 0
    }

    fn enter(&self, device: u32) -> Outcome<Entry> {
        let (context, mut epoch) = (self.primary_context(device)?, 0);
        call!(cuCtxGetId(context, &raw mut epoch))?;
        call!(cuCtxPushCurrent_v2(context))?;
        Ok(Entry { epoch, previous: 0 })
    }

    fn leave(&self, _: Entry) {
        let mut context = null_mut();
        let _ = call!(cuCtxPopCurrent_v2(&raw mut context));
    }

    fn select(&self, device: u32) -> Outcome {
        let context = self.primary_context(device)?;
        call!(cuCtxSetCurrent(context))
    }

    fn allocate(&self, is_managed: bool, len: usize) -> Outcome<usize> {
        let (mut address, anywhere) = (0, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        match is_managed {
            true => call!(cuMemAllocManaged(&raw mut address, len, anywhere))?,
            false => call!(cuMemAlloc_v2(&raw mut address, len))?,
        }
        Ok(address as usize)
    }

    unsafe fn free(&self, address: usize) -> Outcome {
        call!(cuMemFree_v2(address as u64))
    }

    unsafe fn pin(&self, address: usize, len: usize) -> Outcome {
        call!(cuMemHostRegister_v2(
            address as *mut _,
            len,
            sys::CU_MEMHOSTREGISTER_PORTABLE
        ))
    }

    unsafe fn unpin(&self, address: usize) -> Outcome {
        call!(cuMemHostUnregister(address as *mut _))
    }

    fn new_stream(&self) -> Outcome<Native> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING);
        call!(cuStreamCreate(&raw mut stream, flags as u32)).map(|()| stream.cast())
    }

    unsafe fn drain(&self, stream: Native) -> Outcome {
        call!(cuStreamSynchronize(stream.cast()))
    }

    unsafe fn destroy_stream(&self, stream: Native) -> Outcome {
        call!(cuStreamDestroy_v2(stream.cast()))
    }

    unsafe fn copy(&self, stream: Native, to: usize, from: usize, len: usize) -> Outcome {
        call!(cuMemcpyAsync(to as u64, from as u64, len, stream.cast()))
    }

    fn new_event(&self) -> Outcome<Native> {
        let (mut event, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
        call!(cuEventCreate(&raw mut event, flags as u32)).map(|()| event.cast())
    }

    unsafe fn record(&self, event: Native, stream: Native) -> Outcome {
        call!(cuEventRecord(event.cast(), stream.cast()))
    }

    unsafe fn check(&self, event: Native, waits: bool) -> Outcome {
        match waits {
            true => call!(cuEventSynchronize(event.cast())),
            false => call!(cuEventQuery(event.cast())),
        }
    }

    unsafe fn destroy_event(&self, event: Native) -> Outcome {
        call!(cuEventDestroy_v2(event.cast()))
    }

    fn export(&self, base: usize) -> Outcome<Handle> {
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        call!(cuIpcGetMemHandle(&raw mut handle, base as u64))?;
        Ok(handle.reserved.map(|byte| byte.to_ne_bytes()[0]))
    }

    fn import(&self, handle: &Handle) -> Outcome<usize> {
        let reserved = handle.map(|byte| c_char::from_ne_bytes([byte]));
        let (mut base, flags) = (0, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        call!(cuIpcOpenMemHandle_v2(
            &raw mut base,
            sys::CUipcMemHandle { reserved },
            flags as u32
        ))?;
        Ok(base as usize)
    }

    unsafe fn unimport(&self, base: usize) -> Outcome {
        call!(cuIpcCloseMemHandle(base as u64))
    }
}
