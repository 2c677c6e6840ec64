//! Writing machine code while other threads may be running it.
//!
//! Architectures promise little about an instruction that changes as it is fetched. So no code is
//! changed in place: an edited copy of its pages replaces them, in one `mremap`. No page is ever
//! both writable and executable.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::{Range, RangeInclusive};
use std::ptr::{null_mut, with_exposed_provenance, with_exposed_provenance_mut};
use std::{io, slice};

use libc::{MAP_FAILED, PROT_EXEC, PROT_READ, PROT_WRITE};
use ucx_arch::patch::Code;
use ucx_ucs::process::page_size;

use crate::Kernel;
use crate::calls::Originals;

fn pages_of(address: usize, len: usize) -> Range<usize> {
    address & !(page_size() - 1)..(address + len).next_multiple_of(page_size())
}

fn map(hint: *mut c_void, len: usize, protection: c_int) -> io::Result<*mut c_void> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: without `MAP_FIXED` nothing is replaced.
    match unsafe { Kernel::mmap(hint, len, protection, flags, -1, 0) } {
        MAP_FAILED => Err(io::Error::last_os_error()),
        mapped => Ok(mapped),
    }
}

/// Puts `code` at `address`, and leaves its pages executable. It does not allocate.
///
/// # Safety
/// The pages are readable, and nothing else writes to them. The change is right for every thread,
/// wherever it is.
pub unsafe fn write(address: usize, code: &[u8]) -> io::Result<()> {
    let pages = pages_of(address, code.len());
    let (original, len) = (with_exposed_provenance_mut(pages.start), pages.len());
    let copy = map(null_mut(), len, PROT_READ | PROT_WRITE)?;
    let moving = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: the copy is ours alone until it is moved, and the caller vouches for the rest.
    unsafe {
        copy.copy_from_nonoverlapping(original, len);
        let bytes = slice::from_raw_parts_mut(copy.cast::<u8>(), len);
        bytes[address - pages.start..][..code.len()].copy_from_slice(code);
        ucx_arch::flush_instruction_cache(bytes);
        if libc::mprotect(copy, len, PROT_READ | PROT_EXEC) != 0
            || Kernel::mremap(copy, len, len, moving, original) == MAP_FAILED
        {
            let error = io::Error::last_os_error();
            Kernel::munmap(copy, len);
            return Err(error);
        }
        ucx_arch::flush_instruction_cache(read(address, code.len()));
    }
    Ok(())
}

/// # Safety
/// The bytes are readable, and do not change while they are borrowed.
pub unsafe fn read<'a>(address: usize, len: usize) -> &'a [u8] {
    // SAFETY: the caller vouches for them.
    unsafe { slice::from_raw_parts(with_exposed_provenance(address), len) }
}

/// Pages of our own for stubs. They are never given back.
pub struct Stubs {
    pages: Vec<usize>,
    stubs: Vec<usize>,
}

impl Stubs {
    pub const fn new() -> Self {
        Self {
            pages: Vec::new(),
            stubs: Vec::new(),
        }
    }

    /// Puts `code` somewhere in `reach`, and returns where.
    pub fn place(&mut self, code: &Code, reach: &RangeInclusive<usize>) -> io::Result<usize> {
        // SAFETY: each stub has this much room, and never changes.
        let is_same = |&stub: &usize| unsafe { read(stub, code.len()) } == &**code;
        let mut in_reach = self.stubs.iter().copied().filter(|at| reach.contains(at));
        if let Some(from_earlier_attempt) = in_reach.find(is_same) {
            return Ok(from_earlier_attempt);
        }
        let in_own_pages = (self.pages.clone().into_iter())
            .flat_map(|page| (page..page + page_size()).step_by(Code::CAPACITY));
        // The middle is the site. Staying close to it keeps clear of the room left for the stack.
        let middle = reach.start().midpoint(*reach.end());
        let distances = std::iter::successors(Some(0), |distance| {
            Some(distance + (distance / 256).max(page_size()))
        });
        let elsewhere = distances
            .take_while(|&distance| distance <= middle - reach.start())
            .flat_map(|distance| [middle - distance, middle + distance])
            .map(|address| (address & !(page_size() - 1)).max(*reach.start()))
            .filter(|address| address % page_size() == 0 || reach.start() == reach.end());

        let address = (in_own_pages.chain(elsewhere))
            .find(|address| reach.contains(address) && self.claim(*address))
            .ok_or_else(|| io::Error::other("no address within reach of a jump is free"))?;
        // SAFETY: the pages are ours, and nothing leads to these bytes yet.
        unsafe { write(address, code) }?;
        self.stubs.push(address);
        Ok(address)
    }

    /// Whether there is room for a stub at `address`, in pages that are ours or now become so.
    fn claim(&mut self, address: usize) -> bool {
        let is_clear = |stub: &usize| stub.abs_diff(address) >= Code::CAPACITY;
        let mut pages = pages_of(address, Code::CAPACITY).step_by(page_size());
        self.stubs.iter().all(is_clear) && pages.all(|page| self.own(page))
    }

    fn own(&mut self, page: usize) -> bool {
        if self.pages.contains(&page) {
            return true;
        }
        match map(with_exposed_provenance_mut(page), page_size(), PROT_READ) {
            Ok(mapped) if mapped.addr() == page => self.pages.push(page),
            // SAFETY: the page was just mapped, at an address that is of no use.
            Ok(elsewhere) => drop(unsafe { Kernel::munmap(elsewhere, page_size()) }),
            Err(_) => {}
        }
        self.pages.contains(&page)
    }
}
