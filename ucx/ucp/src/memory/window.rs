//! Checked views into mapped memory.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, AtomicU64};

use ucx_arch::atomic::{self, Op};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

/// Bytes that are known to lie in a region.
pub(crate) struct Window<'a>(pub(crate) SpanMut<'a>);

impl<'a> Window<'a> {
    /// The `len` bytes at `address`, in a region whose first byte goes by the address `start`.
    #[inline(always)]
    pub(super) fn within(
        region: SpanMut<'a>,
        start: u64,
        address: u64,
        len: usize,
    ) -> Result<Self> {
        match address
            .checked_sub(start)
            .and_then(|offset| usize::try_from(offset).ok())
        {
            Some(offset) if offset <= region.len() && len <= region.len() - offset => {
                Ok(Self(region.skip(offset).take(len)))
            }
            _ => Err(Error::InvalidAddr),
        }
    }

    #[inline(always)]
    pub(crate) fn read(self) -> Span<'a> {
        // SAFETY: the bytes are accessible for `'a`, and the writable view is used up.
        unsafe { Span::from_raw(self.0.as_ptr(), self.0.len()) }
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    /// Applies `op` to the window as one aligned word of 4 or 8 bytes, and returns the old value.
    #[inline(always)]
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
