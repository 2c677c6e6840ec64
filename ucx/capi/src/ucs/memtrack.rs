//! Counting a client's allocations, for `UCX_MEMTRACK_DEST` and `UCX_MEMTRACK_LIMIT`.

use std::ffi::{c_char, c_void};

use ucx_ucs::memtrack;

use super::text::lossy;

/// Counts an allocation under a name, unless it is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memtrack_allocated(
    ptr: *mut c_void,
    size: usize,
    name: *const c_char,
) {
    if !ptr.is_null() {
        memtrack::allocated(ptr.addr(), size, &unsafe { lossy(name) });
    }
}

/// Stops counting an allocation.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtrack_releasing(ptr: *mut c_void) {
    memtrack::released(ptr.addr());
}
