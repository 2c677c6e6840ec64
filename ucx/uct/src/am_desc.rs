//! Descriptors of active messages that have arrived, for UCP and for `uct.h`.

#![forbid(unsafe_code)]

use ucx_ucs::Result;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};

use crate::MAX_MESSAGE;

/// All shorter messages get this much storage, so that any can reuse another's.
const LEAST_STORAGE: usize = 256;
/// Enough for one poll's batch from two links.
const MOST_SPARES: usize = 64;

/// Aligned data after a headroom. The data's address is the application's handle.
pub struct AmDesc<I> {
    /// What the owner knows about the message.
    pub info: I,
    /// The length of the data.
    pub len: usize,
    storage: HeapBytes,
    /// Where the data starts.
    start: usize,
}

impl<I> AmDesc<I> {
    /// All that comes before the data: the headroom, and any padding.
    #[inline(always)]
    pub fn head(&mut self) -> SpanMut<'_> {
        self.storage.span_mut().take(self.start)
    }

    /// The data.
    pub fn data(&self) -> Span<'_> {
        self.storage.span().skip(self.start).take(self.len)
    }

    /// The address of the data.
    #[inline(always)]
    pub fn handle(&mut self) -> *mut std::ffi::c_void {
        let storage = self.storage.span_mut().as_ptr();
        storage.wrapping_add(self.start).cast()
    }

    /// Where the last `left` bytes of the data go.
    #[inline(always)]
    pub fn tail(&mut self, left: usize) -> SpanMut<'_> {
        let at = self.start + (self.len - left);
        self.storage.span_mut().skip(at).take(left)
    }

    /// Copies `header` to the start of the head.
    #[inline(always)]
    pub fn set_header(&mut self, header: Span<'_>) {
        if !header.is_empty() {
            self.storage.span_mut().copy_from(header);
        }
    }

    #[inline(always)]
    fn place_data(&mut self, headroom: usize, alignment: usize, align_offset: usize) {
        let aligned = self.storage.span().as_ptr().addr() + headroom + align_offset;
        self.start = headroom + (aligned.wrapping_neg() & (alignment - 1));
    }
}

/// Reuses descriptors, so that a stream of messages allocates nothing.
pub struct AmDescPool<I> {
    spares: Vec<Box<AmDesc<I>>>,
    alignment: usize,
}

impl<I> AmDescPool<I> {
    /// `alignment` is a power of two.
    pub fn new(alignment: usize) -> Self {
        let spares = Vec::new();
        Self { spares, alignment }
    }

    /// Whether the next descriptor will be a new one.
    pub fn is_empty(&self) -> bool {
        self.spares.is_empty()
    }

    /// A descriptor with room for `len` bytes, of which the one at `align_offset` is aligned.
    #[inline(always)]
    pub fn get(
        &mut self,
        info: I,
        headroom: usize,
        align_offset: usize,
        len: usize,
    ) -> Result<Box<AmDesc<I>>> {
        // The padding also keeps the handle inside the storage, and so unique.
        let needed = (len.saturating_add(headroom + self.alignment)).max(LEAST_STORAGE);
        let mut desc = match self.spares.pop() {
            Some(mut spare) => {
                (spare.info, spare.len) = (info, len);
                spare
            }
            None => Box::new(AmDesc {
                info,
                len,
                storage: HeapBytes::default(),
                start: 0,
            }),
        };
        // The application may keep the data, so it gets no more than twice the memory it needs.
        if !(needed..=needed.saturating_mul(2)).contains(&desc.storage.span().len()) {
            desc.storage = HeapBytes::new(needed)?;
        }
        desc.place_data(headroom, self.alignment, align_offset);
        Ok(desc)
    }

    /// Copies a message of one cache line, if a spare has just the storage for that. The caller
    /// replaces the spare's `info`.
    #[inline(always)]
    pub fn try_short(&mut self, header: Span<'_>, data: Span<'_>) -> Option<Box<AmDesc<I>>> {
        let spare = self.spares.last()?;
        if spare.storage.span().len() != LEAST_STORAGE || self.alignment > LEAST_STORAGE / 2 {
            return None;
        }
        let mut desc = self.spares.pop()?;
        desc.len = data.len();
        desc.set_header(header);
        desc.place_data(header.len(), self.alignment, 0);
        desc.storage.span_mut().skip(desc.start).copy_from(data);
        Some(desc)
    }

    /// Takes a descriptor back.
    #[inline(always)]
    pub fn put(&mut self, desc: Box<AmDesc<I>>) {
        if self.spares.len() < MOST_SPARES && desc.storage.span().len() <= 2 * MAX_MESSAGE {
            self.spares.push(desc);
        }
    }
}
