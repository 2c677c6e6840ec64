//! Views of memory that Rust does not own: a caller's buffers and shared segments.
//!
//! Such memory may hold anything, or change while we look at it, so a span never lends a reference
//! to its bytes. They are only ever copied.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::{Error, Result};

/// Bytes that may be read during `'a`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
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
            /// If Rust code has allocated them, they must also be initialised.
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

impl<'a> SpanMut<'a> {
    /// The same bytes, as the source of a copy to somewhere else.
    #[inline(always)]
    pub fn as_span(self) -> Span<'a> {
        // SAFETY: bytes that are writable for `'a` are readable for `'a`.
        unsafe { Span::from_raw(self.start, self.len) }
    }

    /// Copies as much of `source` as fits, and returns how much that was.
    #[inline(always)]
    pub fn copy_from(self, source: Span<'_>) -> usize {
        let len = self.len.min(source.len);
        // SAFETY: both spans hold `len` accessible bytes.
        unsafe { ucx_arch::copy(self.start, source.start, len) };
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

/// Bytes on the heap. Their length often comes from a peer, so a failed allocation is not fatal.
#[derive(Debug, Default)]
pub struct HeapBytes(Box<[u8]>);

impl HeapBytes {
    /// Allocates `len` zeroes. Long ones are fresh pages, which cost nothing until they are used.
    pub fn new(len: usize) -> Result<Self> {
        if len == 0 {
            return Ok(Self::default());
        }
        let layout = Layout::array::<u8>(len).map_err(|_| Error::NoMemory)?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or(Error::NoMemory)?;
        let bytes = NonNull::slice_from_raw_parts(start, len);
        // SAFETY: the global allocator has made these bytes with a slice's layout, and zeroed them.
        Ok(Self(unsafe { Box::from_raw(bytes.as_ptr()) }))
    }

    /// Allocates a copy of `source`.
    pub fn copy_of(source: Span<'_>) -> Result<Self> {
        let (mut bytes, len) = (Vec::new(), source.len);
        bytes.try_reserve_exact(len).map_err(|_| Error::NoMemory)?;
        // SAFETY: there is room for `len` bytes, and the copy initialises them all.
        unsafe {
            ucx_arch::copy(bytes.as_mut_ptr(), source.start, len);
            bytes.set_len(len);
        }
        Ok(Self(bytes.into_boxed_slice()))
    }

    /// The bytes, for reading.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        Span::from(&self.0[..])
    }

    /// The bytes, for writing.
    #[inline]
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        SpanMut::from(&mut self.0[..])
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
    fn new_heap_bytes_show_nothing_of_freed_ones() {
        drop(std::hint::black_box(vec![7_u8; 256]));
        assert_eq!(HeapBytes::new(256).unwrap().span().pop(), Some([0; 256]));
    }

    #[test]
    fn an_impossible_allocation_is_an_error() {
        assert_eq!(HeapBytes::new(usize::MAX).unwrap_err(), Error::NoMemory);
    }
}
