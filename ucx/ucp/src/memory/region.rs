//! One range of mapped memory, and checked views into it.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{self, MapFlags, ProtFlags};
use ucx_arch::atomic::{self, Op};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::{Access, Placement};

#[derive(Debug)]
pub(super) struct Region {
    bytes: SpanMut<'static>,
    access: Access,
    is_allocated: bool,
}

// SAFETY: the bytes are only copied or changed atomically, which any thread may do. Ordering
// conflicting accesses is the application's job, as it is with a network adapter.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    pub(super) fn new(placement: Placement, access: Access) -> Result<Self> {
        let (len, address, is_fixed) = match placement {
            Placement::Existing(bytes) => {
                return Ok(Self {
                    bytes,
                    access,
                    is_allocated: false,
                });
            }
            Placement::Allocate {
                len,
                address,
                is_fixed,
            } => (len, address, is_fixed),
        };
        let mut flags = MapFlags::PRIVATE;
        flags.set(MapFlags::FIXED_NOREPLACE, is_fixed);
        // SAFETY: neither flag lets the kernel replace an existing mapping.
        let start = unsafe {
            mm::mmap_anonymous(
                address as *mut _,
                len,
                ProtFlags::READ | ProtFlags::WRITE,
                flags,
            )
        }
        .map_err(|error| {
            tracing::error!("cannot allocate {len} bytes at {address:#x}: {error}");
            if error == rustix::io::Errno::INVAL {
                Error::InvalidParam
            } else {
                Error::NoMemory
            }
        })?;
        // SAFETY: the mapping lasts until `drop`, and every view of it borrows the region.
        let bytes = unsafe { SpanMut::from_raw(start.cast(), len) };
        Ok(Self {
            bytes,
            access,
            is_allocated: true,
        })
    }

    pub(super) fn start(&self) -> u64 {
        self.bytes.as_ptr() as u64
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn window(&self, address: u64, len: usize, wanted: Access) -> Result<Window<'_>> {
        if (wanted.read && !self.access.read) || (wanted.write && !self.access.write) {
            return Err(Error::Rejected);
        }
        let offset = address
            .checked_sub(self.start())
            .and_then(|offset| usize::try_from(offset).ok());
        match offset {
            Some(offset) if offset <= self.len() && len <= self.len() - offset => {
                Ok(Window(self.bytes.skip(offset).take(len)))
            }
            _ => Err(Error::InvalidAddr),
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.is_allocated {
            // SAFETY: this is our own mapping, and no view of it is left.
            let _ = unsafe { mm::munmap(self.bytes.as_ptr().cast(), self.bytes.len()) };
        }
    }
}

/// Bytes that are known to lie in a region.
pub(crate) struct Window<'a>(SpanMut<'a>);

impl<'a> Window<'a> {
    pub(crate) fn write(self, data: Span<'_>) {
        self.0.copy_from(data);
    }

    pub(crate) fn read(self) -> Span<'a> {
        // SAFETY: the bytes are accessible for `'a`, and the writable view is used up.
        unsafe { Span::from_raw(self.0.as_ptr(), self.0.len()) }
    }

    /// Applies `op` to the window as one aligned word of 4 or 8 bytes, and returns the old value.
    pub(crate) fn apply(self, op: Op, operand: u64, compare: u64) -> Result<u64> {
        let word = self.0.as_ptr();
        match self.0.len() {
            4 if word.addr() % 4 == 0 => {
                // SAFETY: the word is accessible and aligned.
                let word = unsafe { AtomicU32::from_ptr(word.cast()) };
                Ok(atomic::apply32(word, op, operand as u32, compare as u32).into())
            }
            // SAFETY: the word is accessible and aligned.
            8 if word.addr() % 8 == 0 => Ok(atomic::apply64(
                unsafe { AtomicU64::from_ptr(word.cast()) },
                op,
                operand,
                compare,
            )),
            _ => Err(Error::InvalidParam),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_never_leaves_its_region_or_its_rights() {
        let region = Region::new(
            Placement::Allocate {
                len: 100,
                address: 0,
                is_fixed: false,
            },
            Access::READ,
        )
        .unwrap();
        let refusal = |offset: i64, len, wanted| {
            region
                .window(region.start().wrapping_add_signed(offset), len, wanted)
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
