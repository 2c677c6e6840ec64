//! A cache of memory registrations, whatever a registration is.
//!
//! Registering memory with a device is slow, and holds the pages that were mapped at the time. So
//! a registration can be used again until its range is unmapped. The cache learns of that from an
//! [`UnmapLog`], which a layer above feeds.

#[cfg(test)]
mod tests;
mod unmap_log;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use unmap_log::UnmapLog;

use crate::memory::has_headroom;
use crate::process::unload_count_if_in_library;
use crate::{Error, Result};

/// After this many more entries, the cache checks that there is a page of memory for each.
const ENTRIES_PER_PROBE: usize = 256;

/// Whole pages and their registration, which is dropped when neither the cache nor a user has it.
#[derive(Debug)]
pub struct Region<T> {
    /// The addresses that are registered.
    pub pages: Range<usize>,
    /// What the device made of them.
    pub registration: T,
}

struct Entry<T> {
    region: Arc<Region<T>>,
    last_use: u64,
    /// For a library's own memory, which the loader unmaps without an event.
    unload_count: Option<u64>,
}

/// Registrations that are alike in all but their range: one device, with one set of rights.
pub struct Cache<T> {
    log: &'static UnmapLog,
    position: u64,
    max_bytes: usize,
    max_regions: usize,
    bytes: usize,
    /// By start. No two overlap.
    entries: BTreeMap<usize, Entry<T>>,
    /// The start of each entry, by its last use.
    by_age: BTreeMap<u64, usize>,
    uses: u64,
}

impl<T> Cache<T> {
    /// A cache that keeps at most `max_bytes` registered, and nothing while `log` is incomplete.
    pub fn new(log: &'static UnmapLog, max_bytes: usize) -> Self {
        Self {
            log,
            position: log.position(),
            max_bytes,
            max_regions: usize::MAX,
            bytes: 0,
            entries: BTreeMap::new(),
            by_age: BTreeMap::new(),
            uses: 0,
        }
    }

    /// The same cache, which also keeps at most `max_regions`.
    pub fn with_max_regions(self, max_regions: usize) -> Self {
        Self {
            max_regions,
            ..self
        }
    }

    /// A region that covers `size` bytes at `address`, which must stay mapped during the call.
    ///
    /// If there is none, `register` is given whole pages, which include any regions that they
    /// overlap. If it fails, the cache is emptied, in case a limit was the cause, and it is asked
    /// once more for the buffer's own pages.
    pub fn get(
        &mut self,
        address: usize,
        size: usize,
        register: impl FnMut(Range<usize>) -> Result<T>,
    ) -> Result<Arc<Region<T>>> {
        let pages = whole_units(address, size, crate::process::page_size());
        self.get_range(pages.ok_or(Error::InvalidParam)?, register)
    }

    /// The same for a range that the caller has rounded, and that is not empty.
    #[inline]
    pub fn get_range(
        &mut self,
        wanted: Range<usize>,
        mut register: impl FnMut(Range<usize>) -> Result<T>,
    ) -> Result<Arc<Region<T>>> {
        self.drop_unmapped();
        if let Some(region) = self.reuse(&wanted) {
            return Ok(region);
        }
        // Not `admit`, whose `free` may trim the heap and so drop the regions at its end.
        if (self.entries.len() + 1) % ENTRIES_PER_PROBE == 0
            && !has_headroom(ENTRIES_PER_PROBE << 12)
        {
            return Err(Error::NoMemory);
        }
        let mut register = |pages: Range<usize>| {
            let registration = register(pages.clone())?;
            Ok::<_, Error>(Arc::new(Region {
                pages,
                registration,
            }))
        };

        let is_kept =
            self.log.is_complete() && wanted.len() <= self.max_bytes && self.max_regions > 0;
        let had_entries = !self.entries.is_empty();
        let pages = if is_kept {
            self.make_room(&wanted)
        } else {
            wanted.clone()
        };
        let region = match register(pages) {
            Err(_) if had_entries => {
                self.remove_overlapping(&(0..usize::MAX));
                register(wanted)
            }
            outcome => outcome,
        }?;
        if is_kept {
            self.insert(Arc::clone(&region));
        }
        Ok(region)
    }

    /// Lets go of the regions that have been unmapped. [`get`](Self::get) does so too, but until
    /// one of the two is called their pages stay pinned.
    #[inline]
    pub fn drop_unmapped(&mut self) {
        let (log, mut position) = (self.log, self.position);
        log.read(&mut position, |range| _ = self.remove_overlapping(&range));
        self.position = position;
    }

    /// Lets go of the regions that overlap `range`.
    pub fn forget(&mut self, range: &Range<usize>) {
        self.remove_overlapping(range);
    }

    /// The regions that are kept and overlap `range`, from the highest.
    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = &Arc<Region<T>>> {
        let below_end = self.entries.range(..range.end).rev();
        (below_end.map(|(_, entry)| &entry.region)).take_while(move |it| it.pages.end > range.start)
    }

    /// The total size of the regions that are kept.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn reuse(&mut self, wanted: &Range<usize>) -> Option<Arc<Region<T>>> {
        let (&start, entry) = self.entries.range_mut(..=wanted.start).next_back()?;
        let pages = &entry.region.pages;
        let is_stale = |count| unload_count_if_in_library(pages) != Some(count);
        if pages.end < wanted.end || entry.unload_count.is_some_and(is_stale) {
            return None;
        }
        if entry.last_use != self.uses {
            self.uses += 1;
            self.by_age.remove(&entry.last_use);
            self.by_age.insert(self.uses, start);
            entry.last_use = self.uses;
        }
        Some(Arc::clone(&entry.region))
    }

    /// Returns the pages to register, after removing what they replace and what no longer fits.
    fn make_room(&mut self, wanted: &Range<usize>) -> Range<usize> {
        let merged = self.remove_overlapping(wanted);
        let pages = if merged.len() <= self.max_bytes {
            merged
        } else {
            wanted.clone()
        };
        while self.bytes > self.max_bytes - pages.len() || self.entries.len() >= self.max_regions {
            let Some((_, &oldest)) = self.by_age.first_key_value() else {
                break;
            };
            self.remove(oldest);
        }
        pages
    }

    fn insert(&mut self, region: Arc<Region<T>>) {
        self.uses += 1;
        self.bytes += region.pages.len();
        let (start, last_use) = (region.pages.start, self.uses);
        self.by_age.insert(last_use, start);
        let unload_count = unload_count_if_in_library(&region.pages);
        self.entries.insert(
            start,
            Entry {
                region,
                last_use,
                unload_count,
            },
        );
    }

    /// Returns `range` joined with what was removed.
    fn remove_overlapping(&mut self, range: &Range<usize>) -> Range<usize> {
        let mut joined = range.clone();
        while let Some((_, entry)) = self.entries.range(..range.end).next_back() {
            let pages = entry.region.pages.clone();
            if pages.end <= range.start {
                break;
            }
            self.remove(pages.start);
            joined = joined.start.min(pages.start)..joined.end.max(pages.end);
        }
        joined
    }

    fn remove(&mut self, start: usize) {
        if let Some(entry) = self.entries.remove(&start) {
            self.by_age.remove(&entry.last_use);
            self.bytes -= entry.region.pages.len();
        }
    }
}

/// A buffer rounded out to multiples of `unit`, a power of two, unless it is empty or wraps around.
#[inline]
pub fn whole_units(address: usize, size: usize, unit: usize) -> Option<Range<usize>> {
    let end = address.checked_add(size)?.checked_next_multiple_of(unit)?;
    (size > 0).then_some(address & !(unit - 1)..end)
}
