//! The older calls for requests, workers, endpoints and keys.

use std::ffi::{c_int, c_uint, c_void};

use ucx_abi::*;
use ucx_ucp::{Notify, Request};
use ucx_ucs::Error;

use super::on_send;
use crate::convert::{borrow, required, store};
use crate::result::{operation, pointer, quietly, status};
use crate::ucp::endpoint::apply_params;
use crate::ucp::memory::pack_key;
use crate::ucp::request::status_of;
use crate::ucp::worker::pack_address;

/// Whether the operation has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_is_completed(request: *mut c_void) -> c_int {
    unsafe { (status_of(request) != UCS_INPROGRESS).into() }
}

/// The older name of `ucp_tag_recv_request_test`, for any request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_test(
    request: *mut c_void,
    info: *mut ucp_tag_recv_info_t,
) -> ucs_status_t {
    unsafe { crate::ucp_tag_recv_request_test(request, info) }
}

/// Like `ucp_request_free`, except that the callback of an unfinished operation still runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_release(request: *mut c_void) {
    unsafe {
        if let Some(request) = Request::from_ptr(request) {
            request.release(true);
        }
    }
}

/// Returns null, as it does in UCX. Pass storage of your own in `param->request` instead.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_request_alloc(_worker: ucp_worker_h) -> *mut c_void {
    std::ptr::null_mut()
}

/// Gives the address of a worker and its length. Release it with `ucp_worker_release_address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_get_address(
    worker: ucp_worker_h,
    address_p: *mut *mut ucp_address_t,
    address_length_p: *mut usize,
) -> ucs_status_t {
    status(|| unsafe {
        required(address_p)?;
        let (address, len) = pack_address(borrow(worker)?.address())?;
        address_p.write(address);
        store(address_length_p, len);
        Ok(())
    })
}

/// The older form of `ucp_worker_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush_nb(
    worker: ucp_worker_h,
    _flags: c_uint,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe { Ok(borrow(worker)?.flush(&on_send(cb))) })
}

/// Flushes a worker, and progresses it until that is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush(worker: ucp_worker_h) -> ucs_status_t {
    status(|| unsafe { borrow(worker)?.flush_blocking() })
}

/// The older form of `ucp_ep_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush_nb(
    ep: ucp_ep_h,
    _flags: c_uint,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe { Ok(borrow(ep)?.flush(&on_send(cb))) })
}

/// Flushes an endpoint, and progresses its worker until that is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush(ep: ucp_ep_h) -> ucs_status_t {
    status(|| unsafe {
        let endpoint = *borrow(ep)?;
        endpoint.block_on(endpoint.flush(&Notify::default()))
    })
}

/// The older form of `ucp_ep_close_nbx`, with a `UCP_EP_CLOSE_MODE_` value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_close_nb(ep: ucp_ep_h, mode: c_uint) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let endpoint = *borrow(ep)?;
        Ok(match mode {
            UCP_EP_CLOSE_MODE_FORCE => endpoint.close_by_force(&Notify::default()),
            _ => endpoint.close(&Notify::default()),
        })
    })
}

/// Closes an endpoint after a flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_disconnect_nb(ep: ucp_ep_h) -> ucs_status_ptr_t {
    unsafe { ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH) }
}

/// Closes an endpoint after a flush, and progresses its worker until that is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_destroy(ep: ucp_ep_h) {
    quietly(|| unsafe {
        let endpoint = *borrow(ep)?;
        endpoint.block_on(endpoint.close(&Notify::default()))
    });
}

/// Changes the error handling, the name or the user data of an endpoint. Returns null or an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_modify_nb(
    ep: ucp_ep_h,
    params: *const ucp_ep_params_t,
) -> ucs_status_ptr_t {
    pointer(|| unsafe {
        required(params)?;
        if (*params).field_mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR)
            != 0
        {
            return Err(Error::InvalidParam);
        }
        borrow(ep)?.modify(|chosen| apply_params(chosen, params))?;
        Ok(std::ptr::null_mut())
    })
}

/// The older form of `ucp_memh_pack`. Release the result with `ucp_rkey_buffer_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_pack(
    _context: ucp_context_h,
    memh: ucp_mem_h,
    rkey_buffer_p: *mut *mut c_void,
    size_p: *mut usize,
) -> ucs_status_t {
    status(|| unsafe { pack_key(borrow(memh)?.key(), rkey_buffer_p, size_p) })
}

/// Frees a packed key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_buffer_release(rkey_buffer: *mut c_void) {
    unsafe { libc::free(rkey_buffer) }
}
