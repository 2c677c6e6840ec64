//! Functions to put in tables where there is nothing to do.

use std::ffi::c_int;

use ucx_abi::{UCS_OK, ucs_status_t};

/// Does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_empty_function() {}

/// Returns `UCS_OK`.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_empty_function_return_success() -> ucs_status_t {
    UCS_OK
}

/// Ends the process. It is for an entry that must never be called.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_empty_function_do_assert() -> c_int {
    super::log::die(
        file!(),
        line!(),
        "a function that must not be called was called",
    )
}
