//! Operations that a GPU starts by itself, which this library does not offer.

use std::ffi::c_void;

use ucx_abi::{
    ucp_device_counter_params_t, ucp_device_local_mem_list_h, ucp_device_mem_list_params_t,
    ucp_device_remote_mem_list_h, ucp_worker_h, ucs_status_t,
};
use ucx_ucs::Error;

/// Returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_local_mem_list_create(
    _params: *const ucp_device_mem_list_params_t,
    _mem_list_h: *mut ucp_device_local_mem_list_h,
) -> ucs_status_t {
    Error::Unsupported.code()
}

/// Returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_remote_mem_list_create(
    _params: *const ucp_device_mem_list_params_t,
    _mem_list_h: *mut ucp_device_remote_mem_list_h,
) -> ucs_status_t {
    Error::Unsupported.code()
}

/// Does nothing, since no list can be made.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_mem_list_release(_mem_list_h: *mut c_void) {}

/// Returns 0, for the same reason.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_get_mem_list_length(_mem_list_h: *const c_void) -> u32 {
    0
}

/// Returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_counter_init(
    _worker: ucp_worker_h,
    _params: *const ucp_device_counter_params_t,
    _counter_ptr: *mut c_void,
) -> ucs_status_t {
    Error::Unsupported.code()
}

/// Returns 0, since no counter can be made.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_counter_read(
    _worker: ucp_worker_h,
    _params: *const ucp_device_counter_params_t,
    _counter_ptr: *mut c_void,
) -> u64 {
    0
}
