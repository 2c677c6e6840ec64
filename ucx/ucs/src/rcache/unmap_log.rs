//! The latest unmappings, written from inside the allocator and read by caches at their leisure.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// How many unmappings a reader may fall behind.
pub const CAPACITY: usize = 1024;

/// What a reader is told when it cannot know better.
const EVERYTHING: Range<usize> = 0..usize::MAX;
const BEING_WRITTEN: u64 = u64::MAX;

/// A ring of address ranges. Writing never allocates or waits, and overwrites the oldest.
pub struct UnmapLog {
    is_complete: AtomicBool,
    written: AtomicU64,
    slots: [Slot; CAPACITY],
}

struct Slot {
    /// The number of the record, from one.
    number: AtomicU64,
    start: AtomicUsize,
    end: AtomicUsize,
}

impl UnmapLog {
    /// A log that nothing feeds yet.
    #[allow(clippy::new_without_default, reason = "it belongs in a static")]
    pub const fn new() -> Self {
        Self {
            is_complete: AtomicBool::new(false),
            written: AtomicU64::new(0),
            slots: [const {
                Slot {
                    number: AtomicU64::new(0),
                    start: AtomicUsize::new(0),
                    end: AtomicUsize::new(0),
                }
            }; CAPACITY],
        }
    }

    /// Whether every unmapping is being recorded.
    pub fn is_complete(&self) -> bool {
        self.is_complete.load(SeqCst)
    }

    /// Says whether every unmapping will be recorded from now on.
    pub fn set_complete(&self, is_complete: bool) {
        self.is_complete.store(is_complete, SeqCst);
        if !is_complete {
            self.record(EVERYTHING.start, EVERYTHING.len());
        }
    }

    /// Records that a range is about to be unmapped.
    pub fn record(&self, address: usize, size: usize) {
        let number = self.written.fetch_add(1, SeqCst) + 1;
        let slot = self.slot(number);
        // If a writer from another lap is still there, readers find this record missing.
        if slot.number.swap(BEING_WRITTEN, SeqCst) != BEING_WRITTEN {
            slot.start.store(address, SeqCst);
            slot.end.store(address.saturating_add(size), SeqCst);
            slot.number.store(number, SeqCst);
        }
    }

    /// The number of records so far.
    pub(crate) fn position(&self) -> u64 {
        self.written.load(SeqCst)
    }

    /// Passes on the records after `position`, and moves that past them. Any that are missing, or
    /// still being written, are passed on as the whole address space.
    #[inline]
    pub(crate) fn read(&self, position: &mut u64, mut unmapped: impl FnMut(Range<usize>)) {
        let last = self.position();
        for number in std::mem::replace(position, last) + 1..=last {
            let slot = self.slot(number);
            let is_there = || slot.number.load(SeqCst) == number;
            let range = is_there().then(|| slot.start.load(SeqCst)..slot.end.load(SeqCst));
            match range.filter(|_| is_there()) {
                Some(range) => unmapped(range),
                None => return unmapped(EVERYTHING),
            }
        }
    }

    fn slot(&self, number: u64) -> &Slot {
        &self.slots[number as usize % CAPACITY]
    }
}
