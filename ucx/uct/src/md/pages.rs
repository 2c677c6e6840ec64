//! Whole pages of new memory.

#![allow(unsafe_code)]

use rustix::mm::{self, Advice};
use ucx_ucs::memtrack::{self, Use};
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
#[derive(Clone, Copy, Debug)]
pub enum At {
    /// Near this address if there is room, or with 0, anywhere.
    Near(usize),
    /// At this address, which has to be free.
    Exactly(usize),
}

/// A mapping of zeroed pages. It comes and goes through the C library, where memory hooks see it:
/// the application may use it as a buffer, which a registration cache remembers.
#[derive(Debug)]
pub struct Pages(SpanMut<'static>);

impl Pages {
    /// Maps at least `len` bytes. A failure is not logged, since the caller may try another size.
    pub fn new(len: usize, size: PageSize, at: At) -> Result<Self> {
        let (address, flags) = match at {
            At::Near(address) => (address, 0),
            At::Exactly(address) => (address, libc::MAP_FIXED_NOREPLACE),
        };
        // SAFETY: neither flag lets the kernel replace a mapping.
        let pages = unsafe { Self::map(address, len, size, flags) }?;
        // Old kernels and emulators take the address only as a hint.
        match flags == 0 || pages.0.as_ptr().addr() == address {
            true => Ok(pages),
            false => Err(Error::NoMemory),
        }
    }

    /// Maps pages in the place of `old`. Open MPI's OpenSHMEM reserves its heap by mapping it.
    ///
    /// # Safety
    /// Nothing may use what is in the pages of `old`.
    pub unsafe fn replacing(old: SpanMut<'_>) -> Result<Self> {
        // SAFETY: the caller has given these pages up.
        unsafe {
            Self::map(
                old.as_ptr().addr(),
                old.len(),
                PageSize::Base,
                libc::MAP_FIXED,
            )
        }
    }

    /// # Safety
    /// With `MAP_FIXED`, nothing may use what is at `address`.
    unsafe fn map(
        address: usize,
        len: usize,
        size: PageSize,
        mut flags: libc::c_int,
    ) -> Result<Self> {
        let unit = match size {
            PageSize::Base => rustix::param::page_size(),
            // Rounding up must not waste more than half.
            _ => huge_page_size()
                .filter(|&unit| len > unit / 2)
                .ok_or(Error::Unsupported)?,
        };
        let len = len.checked_next_multiple_of(unit).ok_or(Error::NoMemory)?;
        flags |= libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        flags |= if size == PageSize::Reserved {
            libc::MAP_HUGETLB
        } else {
            0
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: whatever this replaces has been given up.
        let start = unsafe { libc::mmap(address as *mut _, len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(match std::io::Error::last_os_error().raw_os_error() {
                Some(libc::EINVAL) if flags & libc::MAP_FIXED != 0 => Error::InvalidParam,
                _ => Error::NoMemory,
            });
        }
        memtrack::count(Use::Mappings, len as isize);
        // SAFETY: the mapping lasts until `drop`.
        let pages = Self(unsafe { SpanMut::from_raw(start.cast(), len) });
        if size == PageSize::Transparent {
            // SAFETY: this advice changes no byte.
            unsafe { mm::madvise(start, len, Advice::LinuxHugepage) }
                .or(Err(Error::Unsupported))?;
        }
        Ok(pages)
    }

    pub(crate) fn bytes(&self) -> SpanMut<'static> {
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
        memtrack::count(Use::Mappings, -(self.0.len() as isize));
        // SAFETY: this is our own mapping, and its owner has ended every view of it.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

fn huge_page_size() -> Option<usize> {
    let facts = std::fs::read_to_string("/proc/meminfo").ok()?;
    let (_, rest) = facts.split_once("Hugepagesize:")?;
    let kibibytes: usize = rest.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

/// Asks the kernel to bring in the pages of `bytes` now, and not at their first use.
pub(super) fn prefault(bytes: SpanMut<'_>) {
    let slack = bytes.as_ptr().addr() % rustix::param::page_size();
    let start = bytes.as_ptr().wrapping_sub(slack).cast();
    // SAFETY: this advice changes no byte. It fails on read-only pages and old kernels, harmlessly.
    let _ = unsafe { mm::madvise(start, slack + bytes.len(), Advice::LinuxPopulateWrite) };
}
