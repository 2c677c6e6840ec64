//! GPU memory that another process of the host maps: `cuda_ipc` and `rocm_ipc`.

#![allow(unsafe_code)]

use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::module::{Attached, Share};

use super::Site;

/// What two processes must have in common to map each other's memory: a memory type and a host.
type Realm = (u8, u64);

/// What another process needs to reach some GPU memory. `docs/wire-format.md` has its packed form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shared {
    realm: Realm,
    share: Share,
}

impl Shared {
    pub(crate) const PACKED_LEN: usize = 1 + 8 + size_of::<Share>();

    pub(crate) fn pack(&self) -> Vec<u8> {
        let (memory_type, host) = self.realm;
        [&[memory_type][..], &host.to_le_bytes(), &self.share].concat()
    }

    pub(crate) fn unpack(bytes: &mut Span<'_>) -> Option<Self> {
        let ([memory_type], host) = (bytes.pop()?, u64::from_le_bytes(bytes.pop()?));
        Some(Self {
            realm: (memory_type, host),
            share: bytes.pop()?,
        })
    }
}

/// Another process's bytes, within reach of a GPU of ours until this is dropped.
pub(crate) struct Borrowed {
    attached: Attached,
    len: usize,
}

impl Borrowed {
    pub(crate) fn bytes(&self) -> SpanMut<'_> {
        // SAFETY: the module has checked that the mapping has this many bytes at that address.
        unsafe { SpanMut::from_raw(self.attached.address() as *mut u8, self.len) }
    }
}

impl Site {
    /// Nothing if this process shares no GPU memory.
    pub(crate) fn realm(&self) -> Option<Realm> {
        let (vendor, host) = (self.vendor(), self.gpus.host);
        (vendor.has_ipc && host != 0).then_some((vendor.device_type as u8, host))
    }

    /// The same for memory that is lent, which managed memory cannot be.
    pub(crate) fn lending_realm(&self) -> Option<Realm> {
        self.realm().filter(|_| !self.is_managed)
    }

    /// Nothing if the driver has no handle for these bytes.
    pub(crate) fn share(&self, bytes: Span<'_>) -> Option<Shared> {
        Some(Shared {
            realm: self.lending_realm()?,
            share: self.vendor().gpu.share(bytes.as_ptr().addr()).ok()?,
        })
    }

    /// Nothing if this GPU cannot reach the first `len` shared bytes.
    pub(crate) fn borrow(&self, shared: &Shared, len: usize) -> Option<Borrowed> {
        self.realm().filter(|&realm| realm == shared.realm)?;
        let attached = self.vendor().gpu.attach(&shared.share, len, self.device);
        attached.ok().map(|attached| Borrowed { attached, len })
    }
}
