//! Whole pages of new memory.

#![allow(unsafe_code)]

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

/// Which pages to ask the kernel for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageSize {
    /// Ordinary ones.
    Base,
    /// Huge ones, whenever it finds some.
    Transparent,
    /// Huge ones from its reserve.
    Reserved,
}

/// Where new pages go.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// The preferred address, or 0.
    pub address: usize,
    /// Whether no other address will do.
    pub is_fixed: bool,
}

/// A mapping of zeroed pages.
#[derive(Debug)]
pub struct Pages(SpanMut<'static>);

impl Pages {
    /// Maps at least `len` bytes. A failure is not logged, since the caller may try another size.
    pub fn new(len: usize, size: PageSize, placement: Placement) -> Result<Self> {
        let unit = match size {
            PageSize::Base => rustix::param::page_size(),
            // Rounding up must not waste more than half.
            _ => huge_page_size()
                .filter(|&unit| len > unit / 2)
                .ok_or(Error::Unsupported)?,
        };
        let len = len.checked_next_multiple_of(unit).ok_or(Error::NoMemory)?;
        let mut flags = MapFlags::PRIVATE;
        flags.set(MapFlags::FIXED_NOREPLACE, placement.is_fixed);
        flags.set(MapFlags::HUGETLB, size == PageSize::Reserved);
        let (wanted, access) = (placement.address, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: no flag lets the kernel replace a mapping, and the new one lasts until `drop`.
        let pages = unsafe {
            let start = mm::mmap_anonymous(wanted as *mut _, len, access, flags);
            Self(SpanMut::from_raw(
                start.map_err(|_| Error::NoMemory)?.cast(),
                len,
            ))
        };
        // Old kernels and emulators take the address only as a hint.
        if placement.is_fixed && pages.0.as_ptr().addr() != wanted {
            return Err(Error::NoMemory);
        }
        if size == PageSize::Transparent {
            // SAFETY: this advice changes no byte.
            unsafe { mm::madvise(pages.0.as_ptr().cast(), len, Advice::LinuxHugepage) }
                .map_err(|_| Error::Unsupported)?;
        }
        Ok(pages)
    }

    pub(super) fn bytes(&self) -> SpanMut<'static> {
        self.0
    }

    /// Leaves the pages mapped.
    pub fn leak(self) -> SpanMut<'static> {
        std::mem::ManuallyDrop::new(self).0
    }

    /// Takes pages back.
    ///
    /// # Safety
    /// `bytes` must come from [`leak`](Self::leak), and be of no further use.
    pub unsafe fn reclaim(bytes: SpanMut<'static>) -> Self {
        Self(bytes)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and its owner has ended every view of it.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

fn huge_page_size() -> Option<usize> {
    let facts = std::fs::read_to_string("/proc/meminfo").ok()?;
    let (_, rest) = facts.split_once("Hugepagesize:")?;
    let kibibytes: usize = rest.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

/// Asks the kernel to bring in the pages of `bytes`.
pub(super) fn will_need(bytes: SpanMut<'_>) {
    let slack = bytes.as_ptr().addr() % rustix::param::page_size();
    let start = bytes.as_ptr().wrapping_sub(slack).cast();
    // SAFETY: this advice changes no byte, and is harmless where it fails.
    let _ = unsafe { mm::madvise(start, slack + bytes.len(), Advice::WillNeed) };
}
