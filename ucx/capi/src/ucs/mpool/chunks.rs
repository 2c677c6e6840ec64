//! Where a pool's chunks can come from.

use std::ffi::c_void;
use std::ptr::null_mut;

use ucx_abi::{ucs_mpool_t, ucs_status_t};
use ucx_ucs::{Error, Result};

use crate::convert::allocated;
use crate::result::status;

const HUGE_PAGE: usize = 2 << 20;
/// Before a chunk that may be mapped: the size of its mapping, or zero for the heap.
const PREFIX: usize = 16;

/// A `chunk_alloc` that uses `malloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_chunk_malloc(
    _mp: *mut ucs_mpool_t,
    size_p: *mut usize,
    chunk_p: *mut *mut c_void,
) -> ucs_status_t {
    status(|| unsafe { allocated(libc::malloc(*size_p)).map(|chunk| *chunk_p = chunk) })
}

/// The `chunk_release` for `ucs_mpool_chunk_malloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_chunk_free(_mp: *mut ucs_mpool_t, chunk: *mut c_void) {
    unsafe { libc::free(chunk) }
}

/// Allocates a chunk after its prefix: by `mmap` in multiples of `unit`, or without one by `malloc`.
unsafe fn allocate(size_p: *mut usize, chunk_p: *mut *mut c_void, unit: Option<usize>) -> Result {
    // SAFETY: the caller gives a size and a place for the result; the memory is new.
    unsafe {
        let needed = (*size_p).saturating_add(PREFIX);
        let size = (needed.checked_next_multiple_of(unit.unwrap_or(1))).ok_or(Error::NoMemory)?;
        let mut flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        if unit == Some(HUGE_PAGE) {
            flags |= libc::MAP_HUGETLB | libc::MAP_HUGE_2MB;
        }
        let block = match unit {
            Some(_) => libc::mmap(
                null_mut(),
                size,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            ),
            None => libc::malloc(size),
        };
        if block == libc::MAP_FAILED {
            return Err(Error::NoMemory);
        }
        allocated::<usize>(block)?.write(unit.map_or(0, |_| size));
        (*size_p, *chunk_p) = (size - PREFIX, block.byte_add(PREFIX));
        Ok(())
    }
}

exports! {
    fn(mp: *mut ucs_mpool_t, size_p: *mut usize, chunk_p: *mut *mut c_void) -> ucs_status_t;

    /// A `chunk_alloc` that uses `mmap`.
    ucs_mpool_chunk_mmap => status(|| allocate(size_p, chunk_p, Some(ucx_ucs::process::page_size())));
    /// A `chunk_alloc` that uses huge pages for 1 MiB or more, if there are any, and else `malloc`.
    ucs_mpool_hugetlb_malloc => status(|| {
        let unit = (*size_p >= HUGE_PAGE / 2 - PREFIX).then_some(HUGE_PAGE);
        allocate(size_p, chunk_p, unit).or_else(|_| allocate(size_p, chunk_p, None))
    });
}

exports! {
    fn(mp: *mut ucs_mpool_t, chunk: *mut c_void);

    /// The `chunk_release` for `ucs_mpool_chunk_mmap`.
    ucs_mpool_chunk_munmap => ucs_mpool_hugetlb_free(mp, chunk);
    /// The `chunk_release` for `ucs_mpool_hugetlb_malloc`.
    ucs_mpool_hugetlb_free => {
        let block = chunk.byte_sub(PREFIX);
        match block.cast::<usize>().read() {
            0 => libc::free(block),
            mapped => _ = libc::munmap(block, mapped),
        }
    };
}
