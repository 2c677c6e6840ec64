//! The calls that this library does not implement. `docs/compatibility.md` lists them.

use std::ffi::{c_char, c_uint, c_void};

use libc::FILE;
use ucx_abi::*;
use ucx_ucs::Error;

use crate::guard::{code, status_as_pointer};

/// Listens at a socket address. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_listener_create(
    _worker: ucp_worker_h,
    _params: *const ucp_listener_params_t,
    _listener_p: *mut ucp_listener_h,
) -> ucs_status_t {
    code(Err(Error::Unsupported))
}

/// Destroys a listener. Not supported: it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_listener_destroy(_listener: ucp_listener_h) {}

/// Describes a listener. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_listener_query(
    _listener: ucp_listener_h,
    _attr: *mut ucp_listener_attr_t,
) -> ucs_status_t {
    code(Err(Error::Unsupported))
}

/// Turns a client away. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_listener_reject(
    _listener: ucp_listener_h,
    _conn_request: ucp_conn_request_h,
) -> ucs_status_t {
    code(Err(Error::Unsupported))
}

/// Describes a client. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_conn_request_query(
    _conn_request: ucp_conn_request_h,
    _attr: *mut ucp_conn_request_attr_t,
) -> ucs_status_t {
    code(Err(Error::Unsupported))
}

/// Sends on a stream. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_stream_send_nbx(
    _ep: ucp_ep_h,
    _buffer: *const c_void,
    _count: usize,
    _param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    status_as_pointer(Err(Error::Unsupported))
}

/// Receives from a stream. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_stream_recv_nbx(
    _ep: ucp_ep_h,
    _buffer: *mut c_void,
    _count: usize,
    _length: *mut usize,
    _param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    status_as_pointer(Err(Error::Unsupported))
}

/// Borrows the next bytes of a stream. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_stream_recv_data_nb(_ep: ucp_ep_h, _length: *mut usize) -> ucs_status_ptr_t {
    status_as_pointer(Err(Error::Unsupported))
}

/// Gives back bytes of a stream. Not supported: it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_stream_data_release(_ep: ucp_ep_h, _data: *mut c_void) {}

/// Tests a receive from a stream. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_stream_recv_request_test(
    _request: *mut c_void,
    _length_p: *mut usize,
) -> ucs_status_t {
    code(Err(Error::Unsupported))
}

/// Lists the endpoints whose streams have data. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_stream_worker_poll(
    _worker: ucp_worker_h,
    _poll_eps: *mut ucp_stream_poll_ep_t,
    _max_eps: usize,
    _flags: c_uint,
) -> isize {
    code(Err(Error::Unsupported)).into()
}

/// Estimates the time of a transfer. Not supported: it returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_ep_evaluate_perf(
    _ep: ucp_ep_h,
    _param: *const ucp_ep_evaluate_perf_param_t,
    _attr: *mut ucp_ep_evaluate_perf_attr_t,
) -> ucs_status_t {
    code(Err(Error::Unsupported))
}

/// Prints how memory would be allocated. Not supported: it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_mem_print_info(
    _mem_spec: *const c_char,
    _context: ucp_context_h,
    _stream: *mut FILE,
) {
}
