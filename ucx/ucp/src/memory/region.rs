//! One range of mapped memory, and where it comes from.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::mm::{self, Advice};
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};
use ucx_uct::{Attachment, SharedFile, Ticket};

use super::on_gpu::{GpuBytes, ON_GPU};
use super::reading::{Reading, Readings};
use super::{Access, Placement, RemoteKey, Window};
use crate::gpu::{Gpus, Site};

/// Pages that we have mapped. They come and go through the C library, where memory hooks see it:
/// the application may use them as a buffer, which a registration cache remembers.
#[derive(Debug)]
struct Allocation(SpanMut<'static>);

impl Allocation {
    /// Near `hint`, if there is room.
    fn new(len: usize, hint: usize) -> Result<Self> {
        // SAFETY: without a flag, the kernel replaces no mapping.
        unsafe { Self::map(hint as *mut _, len, 0) }
    }

    /// In the place of `old`. Open MPI's OpenSHMEM reserves its heap by mapping it.
    fn replacing(old: SpanMut<'static>) -> Result<Self> {
        let address = old.as_ptr();
        if address.addr() % rustix::param::page_size() != 0 {
            tracing::error!("cannot allocate at {address:p}, which is not the start of a page");
            return Err(Error::InvalidParam);
        }
        // SAFETY: whoever made the placement has given these pages up.
        unsafe { Self::map(address.cast(), old.len(), libc::MAP_FIXED) }
    }

    /// # Safety
    /// With `MAP_FIXED`, nothing may use what is at `address`.
    unsafe fn map(address: *mut c_void, len: usize, flags: c_int) -> Result<Self> {
        let page = rustix::param::page_size();
        let whole_pages = len.checked_next_multiple_of(page).ok_or(Error::NoMemory)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the caller's promise.
        let start = unsafe { libc::mmap(address, whole_pages, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            let error = std::io::Error::last_os_error();
            tracing::error!("cannot allocate {len} bytes at {address:p}: {error}");
            return Err(match error.raw_os_error() {
                Some(libc::EINVAL) => Error::InvalidParam,
                _ => Error::NoMemory,
            });
        }
        // SAFETY: the mapping lasts until `drop`, and every view of it borrows the region.
        Ok(Self(unsafe { SpanMut::from_raw(start.cast(), len) }))
    }

    /// Private pages come first: unlike a file's, they are refused if there are too many.
    fn share(self, id: Option<u64>) -> Backing {
        let len = self.0.len();
        let file = id.and_then(|id| {
            // SAFETY: the pages are ours, and fresh.
            unsafe { SharedFile::replace(self.0, id) }
                .inspect_err(|error| {
                    tracing::info!("peers will reach {len} bytes by messages only: {error}")
                })
                .ok()
        });
        Backing::Allocated(file, self)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let whole_pages = self.0.len().next_multiple_of(rustix::param::page_size());
        // SAFETY: this is our own mapping, and no view of it is left.
        unsafe { libc::munmap(self.0.as_ptr().cast(), whole_pages) };
    }
}

#[derive(Debug)]
enum Backing {
    Existing(SpanMut<'static>),
    /// With the file by which other processes map it, if they can.
    Allocated(Option<SharedFile>, Allocation),
    Imported(Attachment),
    Gpu(GpuBytes),
}

#[derive(Debug)]
pub(super) struct Region {
    backing: Backing,
    /// The address by which the first byte goes. For imported memory, that is its exporter's.
    pub(super) start: u64,
    access: Access,
    readings: Readings,
    /// Present if the context locks regions.
    pub(super) mutex: Option<Mutex<()>>,
}

// SAFETY: the bytes are only copied or changed atomically, which any thread may do. Ordering
// conflicting accesses is the job of `mutex`, or else of whoever has called `Context::map`.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    /// With `shared_as`, new memory is offered to the host's other processes under that id.
    pub(super) fn new(
        placement: Placement,
        access: Access,
        shared_as: Option<u64>,
        gpus: Option<&Arc<Gpus>>,
    ) -> Result<Self> {
        let backing = match placement {
            Placement::Existing(bytes) => {
                GpuBytes::existing(gpus, bytes).map_or(Backing::Existing(bytes), Backing::Gpu)
            }
            Placement::AllocateOnGpu { len, memory_type } => {
                Backing::Gpu(GpuBytes::allocate(gpus, memory_type, len)?)
            }
            Placement::Exported(key) => return Self::import(key, access),
            Placement::Allocate { len, address } => Allocation::new(len, address)?.share(shared_as),
            Placement::Replace(old) => Allocation::replacing(old)?.share(shared_as),
        };
        let mut region = Self {
            backing,
            start: 0,
            access,
            readings: Readings::default(),
            mutex: None,
        };
        region.start = region.bytes().as_ptr() as u64;
        Ok(region)
    }

    fn import(key: RemoteKey, access: Access) -> Result<Self> {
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
        Ok(Self {
            backing: Backing::Imported(attachment),
            start: key.start,
            access,
            readings: Readings::default(),
            mutex: None,
        })
    }

    pub(super) fn bytes(&self) -> SpanMut<'_> {
        match &self.backing {
            Backing::Existing(bytes) | Backing::Allocated(_, Allocation(bytes)) => *bytes,
            Backing::Imported(attachment) => attachment.bytes(),
            Backing::Gpu(memory) => memory.bytes,
        }
    }

    /// Its GPU, if it lies on one.
    pub(super) fn site(&self) -> Option<&Site> {
        match &self.backing {
            Backing::Gpu(memory) => Some(&memory.site),
            _ => None,
        }
    }

    pub(super) fn ticket(&self) -> Option<Ticket> {
        match &self.backing {
            Backing::Allocated(file, _) => file.as_ref().map(SharedFile::ticket),
            _ => None,
        }
    }

    /// The bytes, wherever they lie.
    #[inline]
    pub(super) fn checked(&self, address: u64, len: usize, wanted: Access) -> Result<Window<'_>> {
        if !self.access.covers(wanted) {
            return Err(Error::Rejected);
        }
        Window::within(self.bytes(), self.start, address, len)
    }

    /// The bytes, for the processor.
    pub(super) fn window(&self, address: u64, len: usize, wanted: Access) -> Result<Window<'_>> {
        let window = self.checked(address, len, wanted)?;
        if self.site().is_some() {
            return Err(ON_GPU);
        }
        if wanted.write {
            self.prepare_write(window.0);
        }
        Ok(window)
    }

    /// Gets that are on their way keep the bytes as they are now.
    pub(super) fn prepare_write(&self, bytes: SpanMut<'_>) {
        self.readings.preserve(Window(bytes).read());
    }

    pub(super) fn lock(&self) -> Option<MutexGuard<'_, ()>> {
        self.mutex.as_ref().map(|mutex| mutex.lock().unwrap())
    }

    pub(super) fn read(&self, address: u64, len: usize) -> Result<Reading> {
        let bytes = self.window(address, len, Access::READ)?.read();
        // SAFETY: the bytes last until `drop`, which preserves them all.
        Ok(unsafe { self.readings.start(bytes) })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.readings.preserve(Window(self.bytes()).read());
    }
}

/// Asks the kernel to bring in the pages of `window` now, and not at their first use.
pub(super) fn prefault(window: Window<'_>) {
    let before = window.as_ptr().addr() % rustix::param::page_size();
    let (start, len) = (
        window.as_ptr().wrapping_sub(before),
        before + window.0.len(),
    );
    // SAFETY: this advice changes no byte. It fails on read-only pages and old kernels, harmlessly.
    let _ = unsafe { mm::madvise(start.cast(), len, Advice::LinuxPopulateWrite) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_never_leaves_its_region_or_its_rights() {
        let placement = Placement::Allocate {
            len: 100,
            address: 0,
        };
        let region = Region::new(placement, Access::READ, None, None).unwrap();
        let refusal = |offset: i64, len, wanted| {
            region
                .window(region.start.wrapping_add_signed(offset), len, wanted)
                .err()
        };
        assert_eq!(refusal(0, 100, Access::READ), None);
        assert_eq!(refusal(100, 0, Access::READ), None);
        for (offset, len) in [(-1, 1), (0, 101), (100, 1), (101, 0), (1, usize::MAX)] {
            assert_eq!(refusal(offset, len, Access::READ), Some(Error::InvalidAddr));
        }
        assert_eq!(refusal(0, 1, Access::WRITE), Some(Error::Rejected));
    }
}
