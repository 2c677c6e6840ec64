//! Mapped memory that lies on a GPU.

#![allow(unsafe_code)]

use std::sync::{Arc, PoisonError};

use ucx_abi::ucs_memory_type_t;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};
use ucx_uct::module::Allocation;

use super::{Access, Regions, RemoteKey, Window};
use crate::gpu::{Gpus, Site};
use crate::wire::Target;

/// What the processor is told of an access that is sound, but that only the driver can make.
pub(crate) const ON_GPU: Error = Error::Unsupported;

#[derive(Debug)]
pub(super) struct GpuBytes {
    pub(super) site: Site,
    pub(super) bytes: SpanMut<'static>,
    _allocation: Option<Allocation>,
}

impl GpuBytes {
    /// Nothing if the bytes are the host's.
    pub(super) fn existing(gpus: Option<&Arc<Gpus>>, bytes: SpanMut<'static>) -> Option<Self> {
        Some(Self {
            site: gpus?.locate(bytes.as_ptr(), bytes.len())?,
            bytes,
            _allocation: None,
        })
    }

    pub(super) fn allocate(
        gpus: Option<&Arc<Gpus>>,
        memory_type: ucs_memory_type_t,
        len: usize,
    ) -> Result<Self> {
        let (site, allocation) = gpus.ok_or(Error::Unsupported)?.allocate(memory_type, len)?;
        Ok(Self {
            site,
            // SAFETY: the allocation has these bytes, and every view of them borrows the region.
            bytes: unsafe { SpanMut::from_raw(allocation.place().base as *mut u8, len) },
            _allocation: Some(allocation),
        })
    }
}

impl Regions {
    #[inline(always)]
    pub(crate) fn gpus(&self) -> Option<&Arc<Gpus>> {
        self.gpus.as_ref()
    }

    /// Like [`access`](Self::access), for what that refuses as [`ON_GPU`].
    pub(crate) fn access_gpu<T>(
        &self,
        target: Target,
        len: usize,
        wanted: Access,
        work: impl FnOnce(&Site, SpanMut<'_>) -> Result<T>,
    ) -> Result<T> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let region = table.get(&target.region).ok_or(Error::InvalidAddr)?;
        let site = region.site().ok_or(Error::InvalidAddr)?;
        work(site, region.checked(target.address, len, wanted)?.0)
    }
}

impl RemoteKey {
    /// Lends bytes of another process's GPU to one of ours. Nothing if they are out of reach, out
    /// of range or forbidden.
    pub(crate) fn borrow<T>(
        &self,
        site: &Site,
        address: u64,
        (len, wanted): (usize, Access),
        work: impl FnOnce(SpanMut<'_>) -> T,
    ) -> Option<T> {
        let (shared, _) = self.on_gpu.filter(|(_, allowed)| allowed.covers(wanted))?;
        let borrowed = site.borrow(&shared, self.len.try_into().ok()?)?;
        let window = Window::within(borrowed.bytes(), self.start, address, len);
        Some(work(window.ok()?.0))
    }
}
