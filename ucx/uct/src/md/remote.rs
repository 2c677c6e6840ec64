//! An unpacked rkey: a peer's memory, as this process can reach it.

#![forbid(unsafe_code)]

use std::sync::Arc;

use ucx_ucs::{Error, Result};

use super::{Regions, Rights, RkeyDesc, Window};
use crate::Attachment;

#[derive(Debug)]
enum View {
    /// The memory is in a table of this process.
    Own(Arc<Regions>),
    Attached(Attachment, Rights),
}

/// An unpacked rkey.
#[derive(Debug)]
pub struct Rkey {
    desc: RkeyDesc,
    view: Option<View>,
}

impl From<RkeyDesc> for Rkey {
    /// Memory that the CPU does not reach.
    fn from(desc: RkeyDesc) -> Self {
        Self { desc, view: None }
    }
}

impl Rkey {
    /// Maps the memory of a peer on this host, if its owner and the kernel allow that.
    pub fn nearby(desc: RkeyDesc, own: &Arc<Regions>) -> Self {
        let view = match own.with(desc.region, |region| Ok(region.device().is_none())) {
            Ok(true) => Some(View::Own(Arc::clone(own))),
            _ => desc.attach().and_then(|attached| {
                let report = |error: &_| tracing::info!("cannot map a peer's memory: {error}");
                let (attachment, rights) = attached.inspect_err(report).ok()?;
                Some(View::Attached(attachment, rights))
            }),
        };
        Self { desc, view }
    }

    /// Strips a symmetric key of all that is its owner's alone, so that it equals those of other
    /// owners and works on their endpoints. One that a mapping, an HCA or a GPU serves stays as it is.
    #[must_use]
    pub fn generalized(self) -> Self {
        let is_direct = self.is_in_view() || self.desc.hca.is_some() || self.desc.ipc.is_some();
        match self.desc.symmetric_id.filter(|_| !is_direct) {
            Some(region) => Self::from(RkeyDesc {
                region,
                start: 0,
                len: 0,
                shared: None,
                seal: None,
                ..self.desc
            }),
            None => self,
        }
    }

    /// What it was unpacked from.
    #[inline(always)]
    pub fn key(&self) -> &RkeyDesc {
        &self.desc
    }

    /// Whether this process reaches it by loads and stores.
    #[inline(always)]
    pub fn is_in_view(&self) -> bool {
        self.view.is_some()
    }

    /// Our own mapping of the memory, which lasts as long as this does, and what its owner allows.
    pub fn attached(&self) -> Option<(*mut [u8], Rights)> {
        let View::Attached(attachment, rights) = self.view.as_ref()? else {
            return None;
        };
        let bytes = attachment.bytes();
        Some((
            std::ptr::slice_from_raw_parts_mut(bytes.as_ptr(), bytes.len()),
            *rights,
        ))
    }

    /// Where this process sees the owner's `address`. The pointer is good for as long as both this
    /// and the owner's mapping last.
    pub fn pointer(&self, address: u64) -> Result<*mut u8> {
        if !self.is_in_view() {
            return Err(Error::Unreachable);
        }
        (self.access(address, 1, Rights::NONE, |window| window.0.as_ptr()))
            .ok_or(Error::InvalidAddr)
    }

    /// Like [`access`](Self::access), for another process's memory only. If the owner unmaps that
    /// meanwhile, the window shows pages that only we still have.
    #[inline(always)]
    pub fn window(&self, address: u64, len: usize, wanted: Rights) -> Option<Window<'_>> {
        let Some(View::Attached(attachment, rights)) = &self.view else {
            return None;
        };
        let window = Window::within(attachment.bytes(), self.desc.start, address, len).ok()?;
        (rights.covers(wanted) && attachment.is_offered()).then_some(window)
    }

    /// Lends `len` bytes. `None` if they are out of view, out of range, forbidden or unmapped.
    #[inline(always)]
    pub fn access<T>(
        &self,
        address: u64,
        len: usize,
        wanted: Rights,
        work: impl FnOnce(Window<'_>) -> T,
    ) -> Option<T> {
        match self.view.as_ref()? {
            View::Attached(..) => self.window(address, len, wanted).map(work),
            View::Own(regions) => {
                let id = self.desc.region;
                (regions.with(id, |region| region.window(address, len, wanted).map(work))).ok()
            }
        }
    }
}
