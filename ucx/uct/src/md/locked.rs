//! Keeping the pages of a region in RAM.
//!
//! The kernel does not count locks, so this does: a page stays locked until the last region on it
//! is unmapped, and after that too if the application had locked it first.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::mm::{self, MsyncFlags};

/// The state of some pages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Locks {
    count: usize,
    was_locked: bool,
}

/// Each entry holds from its address up to that of the next.
struct Ranges(BTreeMap<usize, Locks>);

static RANGES: Mutex<Ranges> = Mutex::new(Ranges(BTreeMap::new()));

impl Ranges {
    fn before(&self, address: usize) -> Locks {
        let last = self.0.range(..address).next_back();
        last.map_or_else(Locks::default, |(_, &locks)| locks)
    }

    /// Calls `change` for each part of `pages` that has one state.
    fn change(&mut self, pages: &Range<usize>, mut change: impl FnMut(Range<usize>, &mut Locks)) {
        for edge in [pages.start, pages.end] {
            let locks = self.before(edge);
            self.0.entry(edge).or_insert(locks);
        }
        let mut end = pages.end;
        for (&start, locks) in self.0.range_mut(pages.clone()).rev() {
            change(start..end, locks);
            end = start;
        }
        for edge in Vec::from_iter(self.0.range(pages.start..=pages.end).map(|(&at, _)| at)) {
            if self.0[&edge] == self.before(edge) {
                self.0.remove(&edge);
            }
        }
    }
}

/// Whether any of these pages is locked.
fn has_locks(pages: &Range<usize>) -> bool {
    // SAFETY: on Linux this flag changes nothing. It only makes the call fail on locked pages.
    let checked = unsafe { mm::msync(pages.start as *mut _, pages.len(), MsyncFlags::INVALIDATE) };
    checked == Err(Errno::BUSY)
}

/// Adds the locked parts of `pages` to `found`.
fn find_locks(pages: Range<usize>, page: usize, found: &mut Vec<Range<usize>>) {
    if !has_locks(&pages) {
        return;
    }
    let middle = pages.start + pages.len() / page / 2 * page;
    if middle > pages.start {
        find_locks(pages.start..middle, page, found);
        find_locks(middle..pages.end, page, found);
    } else if let Some(last) = found.last_mut().filter(|last| last.end == pages.start) {
        last.end = pages.end;
    } else {
        found.push(pages);
    }
}

/// One lock on some pages, until it is dropped.
#[derive(Debug)]
pub(super) struct LockedPages(Range<usize>);

impl LockedPages {
    /// Brings in the pages of these addresses, and locks them.
    pub(super) fn new(bytes: Range<usize>) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let locked = Self(bytes.start / page * page..bytes.end.next_multiple_of(page));
        let (mut ranges, mut applications) = (RANGES.lock().unwrap(), Vec::new());
        ranges.change(&locked.0, |part, locks| {
            if locks.count == 0 {
                find_locks(part, page, &mut applications);
            }
            locks.count += 1;
        });
        for part in applications {
            ranges.change(&part, |_, locks| locks.was_locked = true);
        }
        drop(ranges);
        // SAFETY: locking changes no byte, and the kernel checks the range.
        unsafe { mm::mlock(locked.0.start as *mut _, locked.0.len()) }?;
        Ok(locked)
    }
}

impl Drop for LockedPages {
    fn drop(&mut self) {
        RANGES.lock().unwrap().change(&self.0, |part, locks| {
            locks.count -= 1;
            if locks.count == 0 && !std::mem::take(&mut locks.was_locked) {
                // SAFETY: as for locking. It fails only if the pages are gone already.
                let _ = unsafe { mm::munlock(part.start as *mut _, part.len()) };
            }
        });
    }
}
