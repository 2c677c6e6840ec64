//! Functions to put in tables where there is nothing to do. Each returns what its name says.

use std::ffi::{c_int, c_uint};

use ucx_abi::*;
use ucx_ucs::Error;

use crate::result::status_as_pointer;

exports! {
    fn();

    /// Does nothing.
    ucs_empty_function => ();
    /// Ends the process. It is for an entry that must never be called.
    ucs_empty_function_do_assert_void => _ = ucs_empty_function_do_assert();
}

exports! {
    fn() -> c_int;

    /// The same, for an entry that has a result.
    ucs_empty_function_do_assert =>
        super::log::die(file!(), line!(), "a function that must not be called was called");
    /// 0.
    ucs_empty_function_return_zero_int => 0;
    /// 1.
    ucs_empty_function_return_one_int => 1;
}

exports! {
    fn() -> c_uint;

    /// 0.
    ucs_empty_function_return_zero => 0;
    /// 1.
    ucs_empty_function_return_one => 1;
}

exports! {
    fn() -> ucs_status_t;

    /// `UCS_OK`.
    ucs_empty_function_return_success => UCS_OK;
    /// `UCS_INPROGRESS`.
    ucs_empty_function_return_inprogress => UCS_INPROGRESS;
    /// `UCS_ERR_UNSUPPORTED`.
    ucs_empty_function_return_unsupported => UCS_ERR_UNSUPPORTED;
    /// `UCS_ERR_NO_RESOURCE`.
    ucs_empty_function_return_no_resource => UCS_ERR_NO_RESOURCE;
    /// `UCS_ERR_INVALID_PARAM`.
    ucs_empty_function_return_invalid_param => UCS_ERR_INVALID_PARAM;
    /// `UCS_ERR_ENDPOINT_TIMEOUT`.
    ucs_empty_function_return_ep_timeout => UCS_ERR_ENDPOINT_TIMEOUT;
    /// `UCS_ERR_BUSY`.
    ucs_empty_function_return_busy => UCS_ERR_BUSY;
}

exports! {
    fn() -> ucs_status_ptr_t;

    /// `UCS_ERR_UNSUPPORTED`.
    ucs_empty_function_return_ptr_unsupported => status_as_pointer(Err(Error::Unsupported));
    /// `UCS_ERR_NO_RESOURCE`.
    ucs_empty_function_return_ptr_no_resource => status_as_pointer(Err(Error::NoResource));
}

/// 0.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_empty_function_return_zero_int64() -> i64 {
    0
}

/// 0.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_empty_function_return_zero_size_t() -> usize {
    0
}

/// `UCS_ERR_ENDPOINT_TIMEOUT`, in place of a length.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_empty_function_return_bc_ep_timeout() -> isize {
    UCS_ERR_ENDPOINT_TIMEOUT.into()
}
