//! The descriptor of an active message that has arrived.

use std::ffi::c_void;

use ucx_ucs::Result;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_uct::{LinkId, MAX_MESSAGE};

use super::{AmEnvelope, Rts};

/// All shorter messages get this much storage, so that any can reuse another's.
const LEAST_STORAGE: usize = 256;
/// Enough for one poll's batch from two links.
const MOST_SPARES: usize = 64;

/// A header, and data or its RTS. The data's address is the application's handle.
pub(crate) struct AmDesc {
    pub(crate) envelope: AmEnvelope,
    pub(crate) link: LinkId,
    pub(crate) len: usize,
    pub(crate) rts: Option<Rts>,
    storage: HeapBytes,
    /// Where the data starts: after the header, and aligned as the worker asked.
    start: usize,
}

impl AmDesc {
    #[inline(always)]
    pub(crate) fn header(&self) -> *const c_void {
        self.storage.span().as_ptr().cast()
    }

    pub(crate) fn data(&self) -> Span<'_> {
        self.storage.span().skip(self.start).take(self.len)
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self) -> *mut c_void {
        self.storage
            .span_mut()
            .as_ptr()
            .wrapping_add(self.start)
            .cast()
    }

    /// Copies the application's header, and places the data after it.
    #[inline(always)]
    fn lay_out(&mut self, header: Span<'_>, alignment: usize) {
        let storage = self.storage.span_mut();
        if !header.is_empty() {
            storage.copy_from(header);
        }
        let padding = (storage.as_ptr().addr() + header.len()).wrapping_neg() & (alignment - 1);
        self.start = header.len() + padding;
    }

    /// Where the last `left` bytes go.
    #[inline(always)]
    pub(crate) fn tail(&mut self, left: usize) -> SpanMut<'_> {
        self.storage
            .span_mut()
            .skip(self.start + (self.len - left))
            .take(left)
    }
}

/// Makes messages from the memory of earlier ones, so that a stream of them allocates nothing.
pub(crate) struct AmDescPool {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    messages: Vec<Box<AmDesc>>,
    alignment: usize,
}

impl AmDescPool {
    pub(crate) fn new(alignment: usize) -> Self {
        Self {
            messages: Vec::new(),
            alignment,
        }
    }

    /// A message with this header, and room for the data unless it comes by rendezvous.
    #[inline(always)]
    pub(crate) fn make(
        &mut self,
        link: LinkId,
        (envelope, header): (AmEnvelope, Span<'_>),
        len: usize,
        rts: Option<Rts>,
    ) -> Result<Box<AmDesc>> {
        let stored = if rts.is_some() { 0 } else { len };
        // The padding also keeps the handle inside the storage, and so unique.
        let needed = stored
            .saturating_add(header.len() + self.alignment)
            .max(LEAST_STORAGE);
        let mut message = match self.messages.pop() {
            Some(mut spare) => {
                (spare.envelope, spare.link, spare.len, spare.rts) = (envelope, link, len, rts);
                spare
            }
            None => Box::new(AmDesc {
                envelope,
                link,
                len,
                rts,
                storage: HeapBytes::default(),
                start: 0,
            }),
        };
        // The application may keep the data, so it gets no more than twice the memory it needs.
        if !(needed..=needed.saturating_mul(2)).contains(&message.storage.span().len()) {
            message.storage = HeapBytes::new(needed)?;
        }
        message.lay_out(header, self.alignment);
        Ok(message)
    }

    /// A whole message from one cache line, if a spare one has just the storage for that.
    #[inline(always)]
    pub(crate) fn make_short(
        &mut self,
        link: LinkId,
        (envelope, header): (AmEnvelope, Span<'_>),
        data: Span<'_>,
    ) -> Option<Box<AmDesc>> {
        let spare = self.messages.last()?;
        if spare.storage.span().len() != LEAST_STORAGE || self.alignment > LEAST_STORAGE / 2 {
            return None;
        }
        let mut message = self.messages.pop()?;
        (message.envelope, message.link, message.len, message.rts) =
            (envelope, link, data.len(), None);
        message.lay_out(header, self.alignment);
        message
            .storage
            .span_mut()
            .skip(message.start)
            .copy_from(data);
        Some(message)
    }

    #[inline(always)]
    pub(crate) fn keep(&mut self, message: Box<AmDesc>) {
        if self.messages.len() < MOST_SPARES && message.storage.span().len() <= 2 * MAX_MESSAGE {
            self.messages.push(message);
        }
    }
}
