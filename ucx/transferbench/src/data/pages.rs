//! Host memory on a chosen NUMA node.

#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::{io, ptr, thread};

use anyhow::{Context, Result, ensure};

use crate::executors::pool::pin;
use crate::machine::Node;

const MPOL_BIND: c_ulong = 2;
const SMALLEST_PAGE: usize = 4096;

/// Anonymous memory, all of it present.
pub struct Pages {
    pub address: usize,
    pub len: usize,
}

impl Pages {
    /// Pinned memory gets huge pages, and is locked if the limit on that allows.
    pub fn new(len: usize, node: &Node, is_pinned: bool) -> Result<Self> {
        let (protection, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: this makes a new mapping.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) };
        ensure!(
            start != libc::MAP_FAILED,
            "cannot map {len} bytes: {}",
            io::Error::last_os_error()
        );
        let pages = Self {
            address: start as usize,
            len,
        };
        if is_pinned {
            // SAFETY: the range is the new mapping, whose contents this does not change.
            unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
        }
        match pages.bind(node.id) {
            Ok(()) => pages.touch(),
            // Containers often forbid the call. A page then goes to the node that touches it first.
            Err(error) => thread::scope(|scope| {
                let toucher = scope.spawn(|| pin(&node.cores).map(|()| pages.touch()));
                let touched = toucher.join().expect("touching does not panic");
                touched.with_context(|| {
                    format!("cannot place memory on NUMA node {} ({error})", node.id)
                })
            })?,
        }
        if is_pinned {
            // SAFETY: the range is our own mapping, and locking changes no byte.
            unsafe { libc::mlock(start, len) };
        }
        Ok(pages)
    }

    fn bind(&self, node: usize) -> io::Result<()> {
        const BITS: usize = c_ulong::BITS as usize;
        // The kernel ignores the last bit that it is told of, hence the spare word.
        let mut mask: Vec<c_ulong> = vec![0; node / BITS + 2];
        mask[node / BITS] = 1 << (node % BITS);
        let (mask, bits) = (mask.as_ptr(), mask.len() * BITS);
        // SAFETY: the range is this mapping, and the mask has that many bits.
        match unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.address,
                self.len,
                MPOL_BIND,
                mask,
                bits,
                0_usize,
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn touch(&self) {
        for address in (self.address..self.address + self.len).step_by(SMALLEST_PAGE) {
            // SAFETY: the byte is in the mapping, which nothing else uses yet.
            unsafe { (address as *mut u8).write_volatile(0) };
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and its users keep it alive.
        unsafe { libc::munmap(self.address as *mut _, self.len) };
    }
}
