//! A peer's mapped memory, as one endpoint can reach it.

#![forbid(unsafe_code)]

use std::sync::Arc;

use ucx_ucs::{Error, Result};
use ucx_uct::Attachment;

use super::{Access, Regions, RemoteKey, Window};
use crate::wire::Target;

#[derive(Debug)]
enum View {
    /// The memory belongs to our own context.
    Own(Arc<Regions>),
    Attached(Attachment, Access),
}

/// An unpacked key.
#[derive(Debug)]
pub struct RemoteMemory {
    key: RemoteKey,
    view: Option<View>,
}

impl From<RemoteKey> for RemoteMemory {
    /// Memory that is reached by messages only.
    fn from(key: RemoteKey) -> Self {
        Self { key, view: None }
    }
}

impl RemoteMemory {
    /// Maps the memory of a peer on this host, if its owner and the kernel allow that.
    pub(crate) fn nearby(key: RemoteKey, own: &Arc<Regions>) -> Self {
        let attach = || {
            let (attachment, access) = key
                .attach()?
                .inspect_err(|error| {
                    tracing::info!("cannot map a peer's memory ({error}); using messages");
                })
                .ok()?;
            Some(View::Attached(attachment, access))
        };
        let view = if own.holds(key.region) {
            Some(View::Own(Arc::clone(own)))
        } else {
            attach()
        };
        Self { key, view }
    }

    /// What it was unpacked from.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// Whether this process reaches it by loads and stores.
    #[inline(always)]
    pub fn is_in_view(&self) -> bool {
        self.view.is_some()
    }

    #[inline(always)]
    pub(crate) fn has_adapter_key(&self) -> bool {
        self.key.adapter.is_some()
    }

    /// Our own mapping of the memory, which lasts as long as this does, and what its owner allows.
    pub fn attached(&self) -> Option<(*mut [u8], Access)> {
        match self.view.as_ref()? {
            View::Attached(attachment, allowed) => {
                let bytes = attachment.bytes();
                Some((
                    std::ptr::slice_from_raw_parts_mut(bytes.as_ptr(), bytes.len()),
                    *allowed,
                ))
            }
            View::Own(_) => None,
        }
    }

    /// Where this process sees the owner's `address`. The pointer is good for as long as both this
    /// and the owner's mapping last.
    pub fn pointer(&self, address: u64) -> Result<*mut u8> {
        if !self.is_in_view() {
            return Err(Error::Unreachable);
        }
        self.access(address, 1, Access::NONE, |window| Ok(window.as_ptr()))
            .unwrap_or(Err(Error::InvalidAddr))
    }

    /// Like [`access`](Self::access), for another process's memory only. If the owner unmaps that
    /// meanwhile, the window shows pages that only we still have.
    #[inline(always)]
    pub(crate) fn window(&self, address: u64, len: usize, wanted: Access) -> Option<Window<'_>> {
        let Some(View::Attached(attachment, allowed)) = &self.view else {
            return None;
        };
        let window = Window::within(attachment.bytes(), self.key.start, address, len).ok()?;
        (allowed.covers(wanted) && attachment.is_offered()).then_some(window)
    }

    /// Lends `len` bytes. Nothing if they are out of view, out of range, forbidden or unmapped.
    #[inline(always)]
    pub(crate) fn access<T>(
        &self,
        address: u64,
        len: usize,
        wanted: Access,
        work: impl FnOnce(Window<'_>) -> Result<T>,
    ) -> Option<Result<T>> {
        match self.view.as_ref()? {
            View::Attached(..) => self.window(address, len, wanted).map(work),
            View::Own(regions) => {
                let target = Target {
                    region: self.key.region,
                    address,
                };
                regions
                    .access(target, len, wanted, |window| Ok(work(window)))
                    .ok()
            }
        }
    }
}
