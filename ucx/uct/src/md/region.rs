//! One range of mapped memory, and where it comes from.

#![allow(unsafe_code)]

use std::fmt::Debug;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

use super::get_reply::{GetReplies, Part};
use super::{DeviceMemory, Pages, Rights, RkeyDesc, Window};
use crate::sys::access_guard::break_seal;
use crate::sys::shared_pages::{Attachment, SharedPages, Sharing};

/// The memory of a region.
#[derive(Debug)]
pub enum Backing {
    /// The caller's own.
    Host(SpanMut<'static>),
    /// The first bytes of new pages.
    Pages(Pages, usize),
    /// Another process's, which keeps the address that it has there.
    Imported(Attachment, u64),
    /// A device's, with the allocation that goes when the region does, if any.
    Device(
        SpanMut<'static>,
        Arc<dyn DeviceMemory>,
        Option<Box<dyn Debug>>,
    ),
}

impl Backing {
    /// Maps the memory that another process of the host has exported.
    pub fn import(key: RkeyDesc) -> Result<Self> {
        let attached = key.attach().ok_or_else(|| {
            tracing::error!("this is a remote key; pack the handle with UCP_MEMH_PACK_FLAG_EXPORT");
            Error::InvalidParam
        })?;
        let (attachment, _) = attached.map_err(|error| {
            tracing::error!(
                "cannot map exported memory: {error}; it must still be mapped, by a process of the same host, user and PID namespace"
            );
            Error::Unreachable
        })?;
        Ok(Self::Imported(attachment, key.start))
    }
}

/// The seal of a mapped region. Its owner holds this value nowhere else.
pub(crate) fn seal_of(id: u64) -> u64 {
    !id
}

#[derive(Debug)]
pub(super) struct Region {
    /// How other processes map it. Before `backing`, so that they are told first.
    shared: Option<SharedPages>,
    backing: Backing,
    /// The address by which peers name the first byte.
    start: u64,
    rights: Rights,
    lock: Option<Arc<Mutex<()>>>,
    get_replies: GetReplies,
    pub(super) seal: Arc<AtomicU64>,
}

// SAFETY: the bytes are only copied or changed atomically, which any thread may do, and a device's
// allocation may be freed by any thread. `lock`, or else the caller of `Regions::map`, orders
// accesses that conflict.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    /// With `shared_as`, new pages are offered to the host's other processes under that id.
    pub(super) fn new(
        backing: Backing,
        rights: Rights,
        shared_as: Option<(u64, Sharing)>,
        has_lock: bool,
    ) -> Self {
        let mut region = Self {
            shared: None,
            backing,
            start: 0,
            rights,
            lock: has_lock.then(Arc::default),
            get_replies: GetReplies::default(),
            seal: Arc::default(),
        };
        region.start = match region.backing {
            Backing::Imported(_, start) => start,
            _ => region.bytes().as_ptr() as u64,
        };
        // Private pages come first: unlike a file's, they are refused if there are too many.
        if let (Backing::Pages(_, len), Some((id, sharing))) = (&region.backing, shared_as) {
            // SAFETY: the pages are the region's own, and fresh.
            let shared = unsafe { SharedPages::replace(region.bytes(), id, sharing) };
            let report = |error: &_| tracing::info!("peers cannot map {len} bytes: {error}");
            region.shared = shared.inspect_err(report).ok();
        }
        region
    }

    /// Its key, without the parts that the table adds.
    pub(super) fn describe(&self) -> RkeyDesc {
        let handle = (self.device()).and_then(|device| device.ipc_handle(self.bytes().as_span()));
        RkeyDesc {
            region: 0,
            start: self.start,
            len: self.bytes().len() as u64,
            shared: self.shared.as_ref().map(|it| (it.locator, self.rights)),
            seal: None,
            hca: None,
            uct: None,
            symmetric_id: None,
            ipc: handle.map(|handle| (handle, self.rights)),
        }
    }

    pub(super) fn bytes(&self) -> SpanMut<'_> {
        match &self.backing {
            Backing::Host(bytes) | Backing::Device(bytes, ..) => *bytes,
            Backing::Pages(pages, len) => pages.bytes().take(*len),
            Backing::Imported(attachment, _) => attachment.bytes(),
        }
    }

    /// Its addresses, as peers name them.
    pub(super) fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.bytes().len() as u64)
    }

    /// Whether the caller has chosen where it lies. Any other has neighbours only by chance.
    pub(super) fn is_callers(&self) -> bool {
        matches!(self.backing, Backing::Host(_) | Backing::Device(_, _, None))
    }

    /// Runs `work` under its lock, if it has one.
    #[inline]
    pub(super) fn locked<T>(&self, work: impl FnOnce(&Self) -> T) -> T {
        let _guard = self.lock.as_ref().map(|lock| lock.lock().unwrap());
        work(self)
    }

    /// Its driver, if the CPU must not touch it.
    pub(super) fn device(&self) -> Option<&Arc<dyn DeviceMemory>> {
        match &self.backing {
            Backing::Device(_, device, _) => Some(device),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn window(&self, address: u64, len: usize, wanted: Rights) -> Result<Window<'_>> {
        if !self.rights.covers(wanted) {
            return Err(Error::Rejected);
        }
        Window::within(self.bytes(), self.start, address, len)
    }

    pub(super) fn start_get(&self, address: u64, len: usize) -> Result<Part> {
        let bytes = self.window(address, len, Rights::GET)?.0.as_span();
        // SAFETY: the bytes last until `drop`, which detaches every reply first.
        Ok(unsafe { (self.get_replies).start(bytes, self.device().cloned(), self.lock.clone()) })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        break_seal(&self.seal);
        self.get_replies.detach();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::md::{At, PageSize};

    #[test]
    fn a_window_never_leaves_its_region_or_its_rights() {
        let pages = Pages::new(100, PageSize::Base, At::Near(0)).unwrap();
        let region = Region::new(Backing::Pages(pages, 100), Rights::GET, None, false);
        let refusal = |offset: i64, len, wanted| {
            region
                .window(region.start.wrapping_add_signed(offset), len, wanted)
                .err()
        };
        assert_eq!(refusal(0, 100, Rights::GET), None);
        assert_eq!(refusal(100, 0, Rights::GET), None);
        for (offset, len) in [(-1, 1), (0, 101), (100, 1), (101, 0), (1, usize::MAX)] {
            assert_eq!(refusal(offset, len, Rights::GET), Some(Error::InvalidAddr));
        }
        assert_eq!(refusal(0, 1, Rights::PUT), Some(Error::Rejected));
    }
}
