//! Memory for tests, with an inaccessible page on each side.

#![allow(unsafe_code)]

use std::io::Error;
use std::ptr::null_mut;

/// Zeroed pages that a forked child shares. Touching a byte just outside them is fatal.
pub struct Guarded {
    start: *mut u8,
    len: usize,
}

fn page_size() -> usize {
    // SAFETY: any name may be asked for.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Guarded {
    /// At least `len` bytes, readable, writable and whatever `more_protection` adds.
    pub fn new(len: usize, more_protection: libc::c_int) -> Self {
        let page = page_size();
        let len = len.next_multiple_of(page);
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        let protection = libc::PROT_READ | libc::PROT_WRITE | more_protection;
        // SAFETY: this makes a new mapping and opens its middle.
        unsafe {
            let base = libc::mmap(null_mut(), len + 2 * page, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(base, libc::MAP_FAILED, "mmap: {}", Error::last_os_error());
            let start = base.add(page);
            let status = libc::mprotect(start, len, protection);
            assert_eq!(status, 0, "mprotect: {}", Error::last_os_error());
            Self {
                start: start.cast(),
                len,
            }
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pages are mapped until `self` is dropped.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let page = page_size();
        // SAFETY: this is the whole mapping, and nothing borrows it.
        unsafe { libc::munmap(self.start.sub(page).cast(), self.len + 2 * page) };
    }
}
