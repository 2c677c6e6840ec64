//! A single-producer, single-consumer ring of records, as positions and control words.
//!
//! A record starts on a cache line, with one word that holds its stamp, length and kind. The
//! consumer polls that word, so a short message costs it one cache miss, and neither side needs
//! an atomic read-modify-write. The producer looks at the consumer's position only now and then.
//!
//! While the consumer keeps up, the producer returns to the start early. A quiet link therefore
//! touches a few pages, and only a burst brings the rest of the ring into memory.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

/// Records are aligned to this. It is part of the wire format, not a fact about the CPU.
pub(crate) const LINE: usize = 64;
/// The bytes of a record before its payload.
pub(crate) const HEADER: usize = 8;
/// The kind that tells the consumer to go on at the start.
const WRAP_KIND: u8 = 0xff;
/// A lap holds at least this many records before the producer may cut it short.
const RECORDS_PER_SHORT_LAP: usize = 8;

/// The words that both sides of a ring share.
pub(crate) trait RingMemory {
    /// The ring's size in bytes: a power of two, and over twice the longest record.
    const CAPACITY: usize;
    /// How much of the ring a quiet link uses.
    const WINDOW: usize;

    fn load_header(&self, offset: usize, order: Ordering) -> u64;
    fn store_header(&self, offset: usize, word: u64, order: Ordering);
    fn load_consumed(&self, order: Ordering) -> u64;
    fn store_consumed(&self, position: u64, order: Ordering);
}

/// The peer wrote something that no correct peer writes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Corrupt;

/// What the header of the record at `position` must carry. It is never 0.
#[inline(always)]
fn stamp(position: u64) -> u32 {
    position as u32 | 1
}

#[inline(always)]
fn stamp_in(header: u64) -> u32 {
    (header >> 32) as u32
}

#[inline(always)]
fn record_size(len: usize) -> u64 {
    ((HEADER + len + LINE - 1) & !(LINE - 1)) as u64
}

#[inline(always)]
fn offset_of<M: RingMemory>(position: u64) -> usize {
    position as usize & (M::CAPACITY - 1)
}

fn next_lap<M: RingMemory>(position: u64) -> u64 {
    (position | (M::CAPACITY as u64 - 1)) + 1
}

/// The writing side. Positions count bytes since the ring was made.
#[derive(Debug, Default)]
pub(crate) struct Producer {
    head: u64,
    /// Records may end here without a look at the consumer. The line after it is free as well.
    limit: u64,
}

impl Producer {
    /// Finds room for a payload of `len` bytes, and returns its offset in the ring.
    #[inline(always)]
    pub(crate) fn reserve<M: RingMemory>(&mut self, memory: &M, len: usize) -> Option<usize> {
        let size = record_size(len);
        (self.head + size <= self.limit || self.make_room(memory, size))
            .then(|| offset_of::<M>(self.head) + HEADER)
    }

    /// Publishes the reserved record, whose payload is `len` bytes or fewer than reserved.
    #[inline(always)]
    pub(crate) fn commit(&mut self, memory: &impl RingMemory, kind: u8, len: usize) {
        self.publish(memory, kind, len, self.head + record_size(len));
    }

    #[inline(always)]
    fn publish<M: RingMemory>(&mut self, memory: &M, kind: u8, len: usize, next: u64) {
        // An old payload may happen to look like the next header. Checking leaves that line
        // shared between the cores, where clearing it every time would cost another miss.
        if stamp_in(memory.load_header(offset_of::<M>(next), Relaxed)) == stamp(next) {
            memory.store_header(offset_of::<M>(next), 0, Relaxed);
        }
        let header = u64::from(stamp(self.head)) << 32 | (len as u64) << 8 | u64::from(kind);
        memory.store_header(offset_of::<M>(self.head), header, Release);
        self.head = next;
    }

    #[cold]
    fn make_room<M: RingMemory>(&mut self, memory: &M, size: u64) -> bool {
        let (capacity, line) = (M::CAPACITY as u64, LINE as u64);
        // A peer that lies about its position can only spoil the messages meant for it.
        let consumed = memory.load_consumed(Acquire).min(self.head);
        let free_end = consumed + capacity - line;
        let stride = (M::WINDOW as u64).max(size * RECORDS_PER_SHORT_LAP as u64);

        let (offset, restart) = (offset_of::<M>(self.head) as u64, next_lap::<M>(self.head));
        let must_wrap = self.head + size > restart - line;
        let consumer_keeps_up = self.head - consumed <= offset / 4;
        let may_wrap = offset + size > stride && consumer_keeps_up && restart + size <= free_end;
        if must_wrap || may_wrap {
            if restart > free_end {
                return false;
            }
            self.publish(memory, WRAP_KIND, 0, restart);
        }

        let offset = offset_of::<M>(self.head) as u64;
        let stride_end = self.head - offset + (offset + size).next_multiple_of(stride);
        self.limit = stride_end
            .min(free_end)
            .min(next_lap::<M>(self.head) - line);
        self.head + size <= self.limit
    }
}

/// A record that the consumer may read until it calls [`Consumer::release`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) kind: u8,
    /// Where the payload is in the ring.
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// The reading side.
#[derive(Debug, Default)]
pub(crate) struct Consumer {
    tail: u64,
}

impl Consumer {
    /// Whether [`next`](Self::next) has anything to do.
    #[inline(always)]
    pub(crate) fn has_news<M: RingMemory>(&self, memory: &M) -> bool {
        stamp_in(memory.load_header(offset_of::<M>(self.tail), Relaxed)) == stamp(self.tail)
    }

    /// Moves past the next record, if there is one, and describes it.
    #[inline(always)]
    pub(crate) fn next<M: RingMemory>(&mut self, memory: &M) -> Result<Option<Record>, Corrupt> {
        loop {
            let offset = offset_of::<M>(self.tail);
            let header = memory.load_header(offset, Acquire);
            if stamp_in(header) != stamp(self.tail) {
                return Ok(None);
            }
            let (kind, len) = (header as u8, (header as u32 >> 8) as usize);
            if kind == WRAP_KIND && offset != 0 {
                self.tail = next_lap::<M>(self.tail);
                continue;
            }
            if kind == WRAP_KIND || offset + HEADER + len > M::CAPACITY {
                return Err(Corrupt);
            }
            self.tail += record_size(len);
            return Ok(Some(Record {
                kind,
                offset: offset + HEADER,
                len,
            }));
        }
    }

    /// Gives everything that `next` has passed back to the producer.
    #[inline(always)]
    pub(crate) fn release(&self, memory: &impl RingMemory) {
        memory.store_consumed(self.tail, Release);
    }
}

#[cfg(test)]
#[path = "ring_tests.rs"]
mod tests;
