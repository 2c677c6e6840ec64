//! A cache of what kind of memory an address is, since asking a GPU's driver takes microseconds.

use std::ops::Range;

use crate::range_map::RangeMap;

/// One allocation, with what is known of it: its memory type and device, at the least.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation<T> {
    /// All of its addresses.
    pub range: Range<usize>,
    /// What the driver said.
    pub info: T,
}

/// Allocations by address. No two overlap.
pub struct MemoryTypeCache<T> {
    entries: RangeMap<Allocation<T>>,
    max_entries: usize,
}

impl<T> MemoryTypeCache<T> {
    /// A cache of at most `max_entries`, which starts afresh when it is full.
    pub const fn new(max_entries: usize) -> Self {
        Self {
            entries: RangeMap::EMPTY,
            max_entries,
        }
    }

    /// The entry that holds `address`. A freed address can come back as another kind of memory, so
    /// the caller must check that the entry is current, as by the driver's buffer id.
    pub fn lookup(&self, address: usize) -> Option<&Allocation<T>> {
        self.entries.get(address)
    }

    /// Adds an allocation, in place of any that it overlaps.
    pub fn insert(&mut self, allocation: Allocation<T>) {
        self.remove(allocation.range.clone());
        if self.entries.count() >= self.max_entries {
            self.entries = RangeMap::EMPTY;
        }
        if self.max_entries > 0 && !allocation.range.is_empty() {
            self.entries.insert(allocation.range.clone(), allocation);
        }
    }

    /// Forgets every allocation that overlaps `range`.
    pub fn remove(&mut self, range: Range<usize>) {
        self.entries.remove(range);
    }

    /// Forgets only `range` itself, and keeps the parts of allocations on either side of it.
    pub fn cut(&mut self, range: Range<usize>)
    where
        T: Clone,
    {
        let Some(last) = range.clone().next_back() else {
            return;
        };
        let [first, last] = [range.start, last].map(|address| self.lookup(address).cloned());
        self.remove(range.clone());
        let before = first.map(|it| (it.range.start..range.start, it.info));
        let after = last.map(|it| (range.end..it.range.end, it.info));
        for (range, info) in before.into_iter().chain(after) {
            self.insert(Allocation { range, info });
        }
    }

    /// How many allocations it holds.
    pub fn count(&self) -> usize {
        self.entries.count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocation(range: Range<usize>, info: u64) -> Allocation<u64> {
        Allocation { range, info }
    }

    #[test]
    fn overlaps_removals_and_the_limit_remove_entries() {
        let mut cache = MemoryTypeCache::new(3);
        for (range, id) in [(0..10, 1), (10..20, 2), (20..30, 3), (15..20, 4)] {
            cache.insert(allocation(range, id));
        }
        let ids = |cache: &MemoryTypeCache<u64>| {
            [9, 10, 15, 20, 30].map(|address| cache.lookup(address).map_or(0, |entry| entry.info))
        };
        assert_eq!(ids(&cache), [1, 0, 4, 3, 0]);
        cache.remove(19..20);
        assert_eq!(ids(&cache), [1, 0, 0, 3, 0]);
        cache.insert(allocation(10..11, 5));
        cache.insert(allocation(30..31, 6));
        assert_eq!(ids(&cache), [0, 0, 0, 0, 6]);
    }
}
