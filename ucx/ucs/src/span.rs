//! Views of memory that Rust does not own: a caller's buffers and shared segments.
//!
//! Such memory may be uninitialised, or change while we look at it, so a span never lends a
//! reference to its bytes. They are only ever copied.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use ucx_arch::Reader;

use crate::{Error, Result};

/// Bytes that may be read during `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    start: *const u8,
    len: usize,
    lifetime: PhantomData<&'a [u8]>,
}

/// Bytes that may be written during `'a`.
#[derive(Clone, Copy, Debug)]
pub struct SpanMut<'a> {
    start: *mut u8,
    len: usize,
    lifetime: PhantomData<&'a mut [u8]>,
}

macro_rules! span_geometry {
    ($span:ident, $pointer:ty) => {
        impl $span<'_> {
            /// No bytes.
            pub const EMPTY: Self = Self {
                start: NonNull::dangling().as_ptr(),
                len: 0,
                lifetime: PhantomData,
            };

            /// Wraps `len` bytes at `start`, which may be null if `len` is 0.
            ///
            /// # Safety
            /// The bytes must stay accessible for as long as the span, or one cut from it, is used.
            #[inline]
            pub unsafe fn from_raw(start: $pointer, len: usize) -> Self {
                Self {
                    start,
                    len,
                    lifetime: PhantomData,
                }
            }

            /// The first byte, for a system call or a C callback.
            #[inline]
            pub fn as_ptr(self) -> $pointer {
                self.start
            }

            /// The number of bytes.
            #[inline]
            pub fn len(self) -> usize {
                self.len
            }

            /// Whether there are no bytes.
            #[inline]
            pub fn is_empty(self) -> bool {
                self.len == 0
            }

            /// The first `count` bytes, or all of them if there are fewer.
            #[inline]
            #[must_use]
            pub fn take(self, count: usize) -> Self {
                Self {
                    len: self.len.min(count),
                    ..self
                }
            }

            /// What follows the first `count` bytes, which may be nothing.
            #[inline]
            #[must_use]
            pub fn skip(self, count: usize) -> Self {
                let count = self.len.min(count);
                Self {
                    start: self.start.wrapping_add(count),
                    len: self.len - count,
                    ..self
                }
            }
        }
    };
}

span_geometry!(Span, *const u8);
span_geometry!(SpanMut, *mut u8);

impl Span<'_> {
    /// Copies out the first `N` bytes and moves past them, if there are that many.
    #[inline]
    pub fn pop<const N: usize>(&mut self) -> Option<[u8; N]> {
        if self.len < N {
            return None;
        }
        // SAFETY: the span is readable and holds at least N bytes; a byte array has alignment 1.
        let bytes = unsafe { self.start.cast::<[u8; N]>().read() };
        *self = self.skip(N);
        Some(bytes)
    }

    /// Appends a copy of the bytes to `vec`.
    #[inline]
    pub fn append_to(self, vec: &mut Vec<u8>) {
        append_with(vec, self.len, |room| room.copy_from(self));
    }
}

impl SpanMut<'_> {
    /// Copies as much of `source` as fits, and returns how much that was.
    #[inline(always)]
    pub fn copy_from(self, source: Span<'_>) -> usize {
        self.copy_for(Reader::ThisCore, source)
    }

    /// Like [`copy_from`](Self::copy_from), with a hint about who reads the copy next.
    #[inline(always)]
    pub fn copy_for(self, reader: Reader, source: Span<'_>) -> usize {
        let len = self.len.min(source.len);
        // SAFETY: both spans hold `len` accessible bytes. Safe code cannot make a `Span` that
        // overlaps a `SpanMut`, and the C API forbids overlapping buffers.
        unsafe { ucx_arch::copy_for(reader, self.start, source.start, len) };
        len
    }

    /// Appends what has been written here to `vec`.
    pub fn append_to(self, vec: &mut Vec<u8>) {
        // SAFETY: writable bytes are readable, and the view ends with this call.
        unsafe { Span::from_raw(self.start, self.len) }.append_to(vec);
    }

    /// Writes `bytes` at the start and moves past them.
    ///
    /// # Panics
    /// If they do not fit.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, bytes: [u8; N]) {
        assert!(
            self.len >= N,
            "a header does not fit in the room reserved for it"
        );
        // SAFETY: the span is writable and holds at least N bytes; a byte array has alignment 1.
        unsafe { self.start.cast::<[u8; N]>().write(bytes) };
        *self = self.skip(N);
    }
}

impl<'a> From<&'a [u8]> for Span<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr(),
            len: bytes.len(),
            lifetime: PhantomData,
        }
    }
}

impl<'a> From<&'a mut [u8]> for SpanMut<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self {
            start: bytes.as_mut_ptr(),
            len: bytes.len(),
            lifetime: PhantomData,
        }
    }
}

/// Lets `fill` write up to `most` bytes at the end of `vec`, and keeps as many as it reports.
#[inline]
pub fn append_with(
    vec: &mut Vec<u8>,
    most: usize,
    fill: impl FnOnce(SpanMut<'_>) -> usize,
) -> usize {
    let start = vec.len();
    vec.resize(start + most, 0);
    let written = fill(SpanMut::from(&mut vec[start..])).min(most);
    vec.truncate(start + written);
    written
}

/// Heap bytes that are reached through spans alone, so they need no clearing before use.
#[derive(Debug, Default)]
pub struct HeapBytes(Box<[MaybeUninit<u8>]>);

impl HeapBytes {
    /// Allocates `len` bytes. The length often comes from a peer, so failure is not fatal.
    pub fn new(len: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| Error::NoMemory)?;
        // SAFETY: the capacity was just reserved, and `MaybeUninit` needs no initialisation.
        unsafe { bytes.set_len(len) };
        Ok(Self(bytes.into_boxed_slice()))
    }

    /// Allocates a copy of `source`.
    pub fn copy_of(source: Span<'_>) -> Result<Self> {
        let mut bytes = Self::new(source.len)?;
        bytes.span_mut().copy_from(source);
        Ok(bytes)
    }

    /// The bytes, for reading.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        Span {
            start: self.0.as_ptr().cast(),
            len: self.0.len(),
            lifetime: PhantomData,
        }
    }

    /// The bytes, for writing.
    #[inline]
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        SpanMut {
            start: self.0.as_mut_ptr().cast(),
            len: self.0.len(),
            lifetime: PhantomData,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_never_leave_the_span() {
        let bytes = [1, 2, 3, 4];
        let span = Span::from(&bytes[..]);
        assert_eq!(span.take(9).len(), 4);
        assert!(span.skip(9).is_empty());
        let mut rest = span.skip(1);
        assert_eq!(rest.pop(), Some([2, 3]));
        assert_eq!(rest.pop::<2>(), None);
    }

    #[test]
    fn a_copy_stops_at_the_shorter_side() {
        let mut target = [0; 4];
        let copied = SpanMut::from(&mut target[..3]).copy_from(Span::from(&[7; 8][..]));
        assert_eq!((copied, target), (3, [7, 7, 7, 0]));
    }

    #[test]
    fn an_impossible_allocation_is_an_error() {
        assert_eq!(HeapBytes::new(usize::MAX).unwrap_err(), Error::NoMemory);
    }
}
