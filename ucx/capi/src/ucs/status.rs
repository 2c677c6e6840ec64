//! Status codes as text.

use std::ffi::c_char;

use ucx_abi::ucs_status_t;

/// Describes a status in a few words. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_status_string(status: ucs_status_t) -> *const c_char {
    ucx_ucs::status::describe(status).as_ptr()
}
