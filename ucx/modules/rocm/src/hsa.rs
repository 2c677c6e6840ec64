//! What HIP lacks, from the runtime beneath it, which HIP's library brings into the process.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ucx_dylib::{Library, functions};
use ucx_gpu::{Failure, Outcome};

const SYSTEM_INFO_VERSION_MAJOR: c_uint = 0;
const ERROR_NOT_INITIALIZED: c_uint = 0x100b;

functions! {
    #[optional]
    struct Functions {
        hsa_system_get_info: fn(c_uint, *mut u16) -> c_uint;
        // Not in the first releases of ROCm 5.
        hsa_amd_portable_export_dmabuf: fn(usize, usize, *mut c_int, *mut u64) -> c_uint;
    }
}

pub(crate) struct Hsa {
    functions: Functions,
    has_started: AtomicBool,
}

impl Hsa {
    pub(crate) fn beneath(hip: Library) -> Self {
        Self {
            functions: Functions::from(|name| hip.symbol(name)),
            has_started: AtomicBool::new(false),
        }
    }

    /// False until the application has called HIP. Any call of ours would start HIP too, and a
    /// `HIP_VISIBLE_DEVICES` that the application set later would have no effect.
    pub(crate) fn may_have_started(&self) -> bool {
        let get_info = self.functions.hsa_system_get_info;
        let Some(get_info) = get_info.filter(|_| !self.has_started.load(Relaxed)) else {
            return true;
        };
        // SAFETY: the attribute has this type.
        let code = unsafe { get_info(SYSTEM_INFO_VERSION_MAJOR, &mut 0) };
        if code != ERROR_NOT_INITIALIZED {
            self.has_started.store(true, Relaxed);
        }
        code != ERROR_NOT_INITIALIZED
    }

    /// The dma-buf is that of a whole block of the runtime's, so the pages have an offset in it.
    pub(crate) fn export(&self, pages: Range<usize>) -> Outcome<(OwnedFd, u64)> {
        let call = "hsa_amd_portable_export_dmabuf";
        let export = self.functions.hsa_amd_portable_export_dmabuf;
        let export = export.ok_or_else(|| Failure::unsupported(call))?;
        let (mut descriptor, mut offset, name) = (-1, 0, "an error".to_owned());
        // SAFETY: the runtime only looks the range up, and on success opens the descriptor for us.
        unsafe {
            match export(
                pages.start,
                pages.len(),
                &raw mut descriptor,
                &raw mut offset,
            ) {
                0 => Ok((OwnedFd::from_raw_fd(descriptor), offset)),
                code => Err(Failure { call, code, name }),
            }
        }
    }
}
