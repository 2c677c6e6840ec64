//! The data of a long get, which is sent straight from its region over many progress calls.
//!
//! An unmap does not wait for that. It copies what is still to be sent, each byte once.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, Weak};

use ucx_ucs::Result;
use ucx_ucs::span::{HeapBytes, Span};

use super::DeviceMemory;

/// A device's bytes come to the host in fragments of this size.
const STAGING: usize = 512 << 10;

#[derive(Debug)]
struct Rest {
    /// In the region, or in `_copy`. It is cut short if there was no memory for the copy.
    bytes: Span<'static>,
    device: Option<Arc<dyn DeviceMemory>>,
    _copy: Option<Arc<HeapBytes>>,
}

// SAFETY: the bytes are only copied, and only under the mutex around this.
unsafe impl Send for Rest {}

impl Rest {
    fn read(&self, bytes: Span<'_>) -> Result<HeapBytes> {
        let Some(device) = &self.device else {
            return HeapBytes::copy_of(bytes);
        };
        let mut copy = HeapBytes::new(bytes.len())?;
        device.read(copy.span_mut(), bytes).map(|()| copy)
    }

    fn range(&self) -> (usize, usize) {
        let start = self.bytes.as_ptr().addr();
        (start, start + self.bytes.len())
    }
}

/// What is left to send of one get.
#[derive(Debug)]
pub struct GetReply {
    /// One for each region, the next one last.
    parts: Vec<Part>,
    len: usize,
}

impl GetReply {
    pub(super) fn of(mut parts: Vec<Part>) -> Self {
        parts.reverse();
        let len = parts.iter().map(|part| part.len).sum();
        Self { parts, len }
    }

    /// How many bytes are left.
    pub fn remaining(&self) -> usize {
        self.len
    }

    /// Offers the next bytes to `take`, which says how many it took. `None` if they are lost,
    /// because a device has failed or there was no memory for their copy.
    pub fn offer(&mut self, take: impl FnOnce(Span<'_>) -> usize) -> Option<usize> {
        if let [_, .., Part { len: 0, .. }] = self.parts[..] {
            self.parts.pop();
        }
        let taken = self.parts.last_mut()?.offer(take)?;
        self.len -= taken;
        Some(taken)
    }
}

/// What is left to send from one region.
#[derive(Debug)]
pub(super) struct Part {
    rest: Arc<Mutex<Rest>>,
    region_lock: Option<Arc<Mutex<()>>>,
    /// Bytes from a device that come before the rest, and how many of them were sent.
    staged: (HeapBytes, usize),
    len: usize,
}

impl Part {
    fn offer(&mut self, take: impl FnOnce(Span<'_>) -> usize) -> Option<usize> {
        let _guard = self.region_lock.as_ref().map(|lock| lock.lock().unwrap());
        let mut rest = self.rest.lock().unwrap();
        if rest.device.is_some() && self.staged.1 == self.staged.0.span().len() {
            self.staged = (rest.read(rest.bytes.take(STAGING)).ok()?, 0);
            rest.bytes = rest.bytes.skip(STAGING);
        }
        let staged = self.staged.0.span().skip(self.staged.1);
        if staged.len() + rest.bytes.len() != self.len {
            return None;
        }
        let taken = take(if staged.is_empty() {
            rest.bytes
        } else {
            staged
        });
        match staged.is_empty() {
            true => rest.bytes = rest.bytes.skip(taken),
            false => self.staged.1 += taken,
        }
        self.len -= taken;
        Some(taken)
    }
}

/// The replies that read one region.
#[derive(Debug, Default)]
pub(super) struct GetReplies(Mutex<Vec<Weak<Mutex<Rest>>>>);

impl GetReplies {
    /// # Safety
    /// `bytes` must stay readable until [`detach`](Self::detach) has been called.
    pub(super) unsafe fn start(
        &self,
        bytes: Span<'_>,
        device: Option<Arc<dyn DeviceMemory>>,
        region_lock: Option<Arc<Mutex<()>>>,
    ) -> Part {
        // SAFETY: the caller keeps the bytes until `detach`, which replaces this view of them.
        let bytes = unsafe { Span::from_raw(bytes.as_ptr(), bytes.len()) };
        let rest = Arc::new(Mutex::new(Rest {
            bytes,
            device,
            _copy: None,
        }));
        let mut list = self.0.lock().unwrap();
        if list.len() == list.capacity() {
            list.retain(|other| other.strong_count() > 0);
            let live = list.len();
            list.reserve(live);
        }
        list.push(Arc::downgrade(&rest));
        Part {
            rest,
            region_lock,
            staged: Default::default(),
            len: bytes.len(),
        }
    }

    /// Makes every reply independent of the region. Those that overlap share a copy.
    pub(super) fn detach(&mut self) {
        let live: Vec<_> = self
            .0
            .get_mut()
            .unwrap()
            .drain(..)
            .filter_map(|it| it.upgrade())
            .collect();
        let mut rests: Vec<_> = live.iter().map(|rest| rest.lock().unwrap()).collect();
        rests.sort_by_key(|rest| rest.range());
        let mut rests = &mut rests[..];
        while let Some(first) = rests.first() {
            let (start, mut end) = first.range();
            let overlaps = |(from, to)| (from <= end).then(|| end = end.max(to));
            let count = rests
                .iter()
                .map(|rest| rest.range())
                .map_while(overlaps)
                .count();
            // SAFETY: the range is the union of overlapping parts of the region, which is still there.
            let union = unsafe { Span::from_raw(first.bytes.as_ptr(), end - start) };
            let copy = first.read(union).ok().map(Arc::new);
            let sharers;
            (sharers, rests) = rests.split_at_mut(count);
            for rest in sharers {
                let whole = copy.as_deref().map_or(Span::EMPTY, HeapBytes::span);
                let part = whole.skip(rest.range().0 - start).take(rest.bytes.len());
                // SAFETY: the copy is never changed or moved, and `rest` keeps it alive.
                let bytes = unsafe { Span::from_raw(part.as_ptr(), part.len()) };
                **rest = Rest {
                    bytes,
                    device: None,
                    _copy: copy.clone(),
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ucx_ucs::span::SpanMut;

    use super::*;

    #[test]
    fn replies_outlive_their_region_and_share_one_copy_where_they_overlap() {
        let mut memory = *b"abcdefghij";
        let (region, mut replies) = (SpanMut::from(&mut memory[..]), GetReplies::default());
        // SAFETY: the array outlives the call of `detach`.
        let start =
            |(at, len)| unsafe { replies.start(region.as_span().skip(at).take(len), None, None) };
        let mut started = [(0, 5), (3, 3), (8, 2)].map(start);
        assert_eq!(started[0].offer(|_| 2), Some(2));
        replies.detach();
        region.copy_from(Span::from(&[0; 10][..]));

        let copied = |reply: &Part| reply.rest.lock().unwrap()._copy.clone().unwrap();
        assert!(Arc::ptr_eq(&copied(&started[0]), &copied(&started[1])));
        assert_eq!(
            started.each_ref().map(|it| copied(it).span().len()),
            [4, 4, 2]
        );
        let sent = started.map(|mut reply| {
            let mut sent = Vec::new();
            reply.offer(|rest| (rest.append_to(&mut sent), rest.len()).1);
            sent
        });
        assert_eq!(sent, [&b"cde"[..], b"def", b"ij"]);
    }
}
