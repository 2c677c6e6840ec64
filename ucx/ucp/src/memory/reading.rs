//! Bytes of mapped memory that are on their way to a peer.
//!
//! A long get is sent straight from the region, over many progress calls. It has to yield the bytes
//! as they were, so whatever is about to write or unmap them makes it copy the rest first.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ucx_ucs::span::{HeapBytes, Span};

#[derive(Debug)]
struct Rest {
    /// In the region, or in `copy`.
    bytes: Span<'static>,
    copy: Option<HeapBytes>,
}

// SAFETY: the bytes are only copied, and only under the lock.
unsafe impl Send for Rest {}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What is left to send of one get.
#[derive(Debug)]
pub(crate) struct Reading {
    rest: Arc<Mutex<Rest>>,
    len: usize,
}

impl Reading {
    pub(crate) fn remaining(&self) -> usize {
        self.len
    }

    /// Offers the rest to `take`, which says how much of it it took. Nothing if the rest is lost,
    /// because there was no memory for its copy.
    pub(crate) fn offer(&mut self, take: impl FnOnce(Span<'_>) -> usize) -> Option<usize> {
        let mut rest = lock(&self.rest);
        let taken = (rest.bytes.len() == self.len).then(|| take(rest.bytes).min(self.len))?;
        rest.bytes = rest.bytes.skip(taken);
        self.len -= taken;
        Some(taken)
    }
}

/// The readings of one region, or for one peer.
#[derive(Debug, Default)]
pub(crate) struct Readings {
    list: Mutex<Vec<Weak<Mutex<Rest>>>>,
    /// Spares writes the lock. Only their order with a reading of the same worker matters.
    is_in_use: AtomicBool,
}

impl Readings {
    /// # Safety
    /// `bytes` must stay readable until [`preserve`](Self::preserve) has been called for them.
    pub(super) unsafe fn start(&self, bytes: Span<'_>) -> Reading {
        // SAFETY: the caller's promise.
        let bytes = unsafe { Span::from_raw(bytes.as_ptr(), bytes.len()) };
        let rest = Arc::new(Mutex::new(Rest { bytes, copy: None }));
        let reading = Reading {
            rest,
            len: bytes.len(),
        };
        self.watch(&reading);
        reading
    }

    pub(crate) fn watch(&self, reading: &Reading) {
        let mut list = lock(&self.list);
        if list.len() == list.capacity() {
            list.retain(|other| other.strong_count() > 0);
        }
        list.push(Arc::downgrade(&reading.rest));
        self.is_in_use.store(true, Relaxed);
    }

    pub(crate) fn preserve_all(&self) {
        self.copy_overlapping(None);
    }

    /// Makes every reading that still needs some of `bytes` independent of the region.
    #[inline]
    pub(super) fn preserve(&self, bytes: Span<'_>) {
        if self.is_in_use.load(Relaxed) {
            self.copy_overlapping(Some(bytes));
        }
    }

    #[cold]
    fn copy_overlapping(&self, changing: Option<Span<'_>>) {
        let end = |span: Span<'_>| span.as_ptr().wrapping_add(span.len());
        let mut list = lock(&self.list);
        list.retain(|reading| {
            let Some(reading) = reading.upgrade() else {
                return false;
            };
            let mut rest = lock(&reading);
            if rest.copy.is_some() {
                return false;
            }
            if changing.is_some_and(|changing| {
                end(rest.bytes) <= changing.as_ptr() || end(changing) <= rest.bytes.as_ptr()
            }) {
                return true;
            }
            rest.copy = HeapBytes::copy_of(rest.bytes).ok();
            let copy = rest.copy.as_ref().map_or(Span::EMPTY, HeapBytes::span);
            // SAFETY: the copy is never moved or replaced, and lasts as long as this view of it.
            rest.bytes = unsafe { Span::from_raw(copy.as_ptr(), copy.len()) };
            false
        });
        self.is_in_use.store(!list.is_empty(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use ucx_ucs::span::SpanMut;

    use super::*;

    #[test]
    fn a_reading_yields_the_bytes_as_they_were_and_copies_only_if_it_must() {
        let mut memory = *b"abcdefgh";
        let region = SpanMut::from(&mut memory[..]);
        // SAFETY: the array outlives the reading.
        let (whole, readings) = (
            unsafe { Span::from_raw(region.as_ptr(), 8) },
            Readings::default(),
        );
        // SAFETY: as above.
        let (mut reading, mut sent) = (unsafe { readings.start(whole) }, Vec::new());
        let mut send = |reading: &mut Reading, most| {
            reading.offer(|rest| {
                rest.take(most).append_to(&mut sent);
                most
            })
        };
        send(&mut reading, 3);
        readings.preserve(whole.take(3));
        assert!(lock(&reading.rest).copy.is_none());
        readings.preserve(whole.skip(7));
        region.copy_from(Span::from(&b"????????"[..]));
        send(&mut reading, 5);
        assert_eq!((&sent[..], reading.remaining()), (&b"abcdefgh"[..], 0));
    }
}
