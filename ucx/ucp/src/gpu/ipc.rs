//! GPU memory that another process of the host maps: `cuda_ipc` and `rocm_ipc`.

#![allow(unsafe_code)]

use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::md::IpcHandle;
use ucx_uct::module::Attached;

use super::Site;

/// Another process's bytes, within reach of a GPU of ours until this is dropped.
pub(super) struct IpcMapping {
    attached: Attached,
    len: usize,
}

impl IpcMapping {
    pub(super) fn bytes(&self) -> SpanMut<'_> {
        // SAFETY: the module has checked that the mapping has this many bytes at that address.
        unsafe { SpanMut::from_raw(self.attached.address() as *mut u8, self.len) }
    }
}

impl Site {
    /// The scope of the handles that it can open. `None` if this process shares no GPU memory.
    pub(super) fn ipc_scope(&self) -> Option<(u8, u64)> {
        let (vendor, host) = (self.vendor(), self.gpus.host);
        (vendor.has_ipc && host != 0).then_some((vendor.device_type as u8, host))
    }

    /// The scope of its own handles. Managed memory has none.
    pub(super) fn export_scope(&self) -> Option<(u8, u64)> {
        self.ipc_scope().filter(|_| !self.is_managed)
    }

    /// `None` if the driver has no handle for these bytes.
    pub(super) fn ipc_export(&self, bytes: Span<'_>) -> Option<IpcHandle> {
        Some(IpcHandle {
            scope: self.export_scope()?,
            share: self.vendor().gpu.share(bytes.as_ptr().addr()).ok()?,
        })
    }

    /// `None` if this GPU cannot reach the first `len` bytes.
    pub(super) fn ipc_open(&self, handle: &IpcHandle, len: usize) -> Option<IpcMapping> {
        self.ipc_scope().filter(|&scope| scope == handle.scope)?;
        let attached = self.vendor().gpu.attach(&handle.share, len, self.device);
        attached.ok().map(|attached| IpcMapping { attached, len })
    }
}
