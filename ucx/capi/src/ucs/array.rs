//! What the macros for arrays call.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use ucx_abi::ucs_status_t;
use ucx_ucs::Error;

use crate::convert::{allocated, store};
use crate::result::status;

/// Does the work of `ucs_array_reserve_safe`. A capacity that grows at least doubles, up to
/// `max_capacity`. The new buffer has the old one's contents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_array_grow(
    buffer_p: *mut *mut c_void,
    capacity_p: *mut usize,
    min_capacity: usize,
    max_capacity: usize,
    value_size: usize,
    old_buffer_p: *mut *mut c_void,
    _array_name: *const c_char,
) -> ucs_status_t {
    // SAFETY: the old buffer is null or came from `malloc`, and is smaller than the new one.
    status(|| unsafe {
        store(old_buffer_p, null_mut());
        let (old, had) = (*buffer_p, *capacity_p);
        if min_capacity <= had {
            return Ok(());
        }
        let capacity = had.saturating_mul(2).max(min_capacity).min(max_capacity);
        let size = capacity.checked_mul(value_size);
        let size = (size.filter(|_| capacity >= min_capacity)).ok_or(Error::NoMemory)?;
        if old_buffer_p.is_null() || old.is_null() {
            *buffer_p = allocated(libc::realloc(old, size))?;
        } else {
            *buffer_p = allocated(libc::malloc(size))?;
            (*buffer_p).copy_from(old, had * value_size);
            *old_buffer_p = old;
        }
        *capacity_p = capacity;
        Ok(())
    })
}

/// Frees an array's buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_array_buffer_free(buffer: *mut c_void) {
    unsafe { libc::free(buffer) }
}
