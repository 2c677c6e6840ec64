//! Profiling, which this library does not do.

use std::ffi::{c_char, c_uint};
use std::ptr::{NonNull, null};

use ucx_abi::{ucs_profile_context_t, ucs_status_t};
use ucx_ucs::Error;

use super::log::report;
use crate::convert::store;
use crate::result::status;

/// The name of each bit of a mode, and a null pointer.
#[unsafe(no_mangle)]
pub static mut ucs_profile_mode_names: [*const c_char; 3] =
    [c"accum".as_ptr(), c"log".as_ptr(), null()];

/// Makes a profiler that is switched off. Any mode but 0 gets `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_profile_init(
    profile_mode: c_uint,
    _file_name: *const c_char,
    _max_file_size: usize,
    ctx_p: *mut *mut ucs_profile_context_t,
) -> ucs_status_t {
    status(|| {
        if profile_mode != 0 {
            report!(
                error,
                "ucx-rs has no profiler; leave the profiling mode empty, and use perf"
            );
            return Err(Error::Unsupported);
        }
        unsafe { store(ctx_p, NonNull::dangling().as_ptr()) };
        Ok(())
    })
}

/// Ends a profiler, which holds nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_profile_cleanup(_ctx: *mut ucs_profile_context_t) {}
