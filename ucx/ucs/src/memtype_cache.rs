//! A cache of what kind of memory an address is, since asking a GPU's driver takes microseconds.

use std::ops::Range;

use crate::range_map::RangeMap;
use crate::rcache::UnmapLog;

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
    log: Option<(&'static UnmapLog, u64)>,
}

impl<T: Clone> MemoryTypeCache<T> {
    /// A cache of at most `max_entries`, which starts afresh when it is full.
    pub const fn new(max_entries: usize) -> Self {
        Self {
            entries: RangeMap::EMPTY,
            max_entries,
            log: None,
        }
    }

    /// From now on, forgets whatever `log` says was unmapped.
    pub fn follow(&mut self, log: &'static UnmapLog) {
        self.entries = RangeMap::EMPTY;
        self.log = Some((log, log.position()));
    }

    /// The allocation that holds `address`, from the cache or else from `detect`.
    ///
    /// A freed address can come back as another kind of memory, so an entry is used only if
    /// `is_current` agrees, as by comparing the driver's buffer id. Where every free reaches
    /// [`remove`](Self::remove) or the log, it can simply say yes.
    pub fn resolve(
        &mut self,
        address: usize,
        is_current: impl FnOnce(&Allocation<T>) -> bool,
        detect: impl FnOnce() -> Option<Allocation<T>>,
    ) -> Option<Allocation<T>> {
        match self.lookup(address) {
            Some(known) if is_current(known) => return Some(known.clone()),
            Some(_) => self.remove(address..address + 1),
            None => {}
        }
        detect().inspect(|found| self.insert(found.clone()))
    }

    /// The entry that holds `address`.
    pub fn lookup(&mut self, address: usize) -> Option<&Allocation<T>> {
        self.drop_unmapped();
        self.entries.get(address)
    }

    /// Adds an allocation, in place of any that it overlaps.
    pub fn insert(&mut self, allocation: Allocation<T>) {
        self.drop_unmapped();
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

    fn drop_unmapped(&mut self) {
        if let Some((log, mut position)) = self.log {
            log.read(&mut position, |range| self.remove(range));
            self.log = Some((log, position));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocation(range: Range<usize>, info: u64) -> Allocation<u64> {
        Allocation { range, info }
    }

    #[test]
    fn an_address_that_was_freed_and_reused_is_detected_again() {
        let mut cache = MemoryTypeCache::new(8);
        let mut detections = 0;
        for (buffer_id, address, expected) in [(1, 100, 1), (1, 199, 1), (2, 150, 2), (2, 100, 2)] {
            let detect = || {
                detections += 1;
                Some(allocation(100..200, buffer_id))
            };
            let found = cache.resolve(address, |known| known.info == buffer_id, detect);
            assert_eq!((found.unwrap().info, detections), (buffer_id, expected));
        }
        assert_eq!(cache.resolve(100, |_| false, || None), None);
        assert_eq!(cache.lookup(100), None);
    }

    #[test]
    fn overlaps_unmappings_and_the_limit_remove_entries() {
        static LOG: UnmapLog = UnmapLog::new();
        let mut cache = MemoryTypeCache::new(3);
        cache.follow(&LOG);
        for (range, id) in [(0..10, 1), (10..20, 2), (20..30, 3), (15..20, 4)] {
            cache.insert(allocation(range, id));
        }
        let ids = |cache: &mut MemoryTypeCache<u64>| {
            [9, 10, 15, 20, 30].map(|address| cache.lookup(address).map_or(0, |entry| entry.info))
        };
        assert_eq!(ids(&mut cache), [1, 0, 4, 3, 0]);
        LOG.record(19, 1);
        assert_eq!(ids(&mut cache), [1, 0, 0, 3, 0]);
        cache.insert(allocation(10..11, 5));
        cache.insert(allocation(30..31, 6));
        assert_eq!(ids(&mut cache), [0, 0, 0, 0, 6]);
    }
}
