//! Copies of active messages, which their handlers may keep.
//!
//! One allocation holds, in order: padding, its own address, the releaser's address, the handler's
//! headroom and the data.

#![allow(unsafe_code)]

use std::ffi::c_void;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

const POINTERS_LEN: usize = size_of::<[*mut c_void; 2]>();
/// Beyond this, a headroom or an alignment is a mistake.
const MAX_FRAMING: usize = 1 << 20;

/// Where in its allocation the data of a message goes.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    headroom: usize,
    alignment: usize,
    /// The byte of the data that is aligned.
    offset: usize,
}

impl Framing {
    /// Checks what an application asks for.
    pub fn new(headroom: usize, alignment: usize, offset: usize) -> Result<Self> {
        if headroom.max(alignment) > MAX_FRAMING
            || !alignment.is_power_of_two()
            || offset >= alignment
        {
            tracing::error!(
                "am_alignment must be a power of two above am_align_offset, and it and rx_headroom at most {MAX_FRAMING}; they are {alignment}, {offset} and {headroom}"
            );
            return Err(Error::InvalidParam);
        }
        Ok(Self {
            headroom,
            alignment,
            offset,
        })
    }
}

/// A message that has arrived.
#[derive(Debug)]
pub struct Parcel {
    headroom: *mut u8,
    data: SpanMut<'static>,
}

impl Parcel {
    #[inline]
    pub(super) fn copy_of(source: Span<'_>, framing: Framing) -> Result<Self> {
        let before = POINTERS_LEN + framing.headroom;
        // SAFETY: the padding is below the alignment, so every part lies in the allocation.
        unsafe {
            let base = libc::malloc(framing.alignment + before + source.len()).cast::<u8>();
            if base.is_null() {
                return Err(Error::NoMemory);
            }
            let padding =
                (base.addr() + before + framing.offset).wrapping_neg() & (framing.alignment - 1);
            base.add(padding).cast::<*mut u8>().write_unaligned(base);
            let data = SpanMut::from_raw(base.add(padding + before), source.len());
            data.copy_from(source);
            let headroom = base.add(padding + POINTERS_LEN);
            Ok(Self { headroom, data })
        }
    }

    /// The data, for a handler, with `releaser` just before the headroom. A handler that keeps
    /// the data takes over the parcel, which must then be forgotten.
    #[inline]
    pub fn label<T>(&self, releaser: &'static T) -> SpanMut<'_> {
        let place = self.headroom.cast::<&T>();
        // SAFETY: that is the second of the two pointers.
        unsafe { place.sub(1).write_unaligned(releaser) };
        self.data
    }

    /// Frees a parcel.
    ///
    /// # Safety
    /// `headroom` must be that of a parcel which was forgotten, and is of no further use.
    #[inline]
    pub unsafe fn release(headroom: *mut c_void) {
        // SAFETY: the first of the two pointers is what `malloc` returned.
        unsafe { libc::free(headroom.cast::<*mut c_void>().sub(2).read_unaligned()) }
    }
}

impl Drop for Parcel {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nobody has taken it over.
        unsafe { Self::release(self.headroom.cast()) }
    }
}
