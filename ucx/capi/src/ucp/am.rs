//! Active messages.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use ucx_abi::*;
use ucx_ucp::{AmHandler, AmOptions, Outcome, Protocol};
use ucx_ucs::Error;
use ucx_ucs::span::Span;

use crate::convert::{
    CallbackKind, borrow, field, flags, notify, receive_buffer, required, send_buffer, store,
};
use crate::result::{operation, quietly, status};
use crate::short::ordinary_len;

/// With no header and no reply endpoint, this much data shares a cache line with its envelope.
const BARE_MESSAGE: usize = 43;

/// Sets the handler of the active messages with `param->id`, from 0 to 65535. A null callback
/// removes it. The handler always gets a whole message, and may always keep its data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_set_am_recv_handler(
    worker: ucp_worker_h,
    param: *const ucp_am_handler_param_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(param)?;
        let id =
            field!(param.id if UCP_AM_HANDLER_PARAM_FIELD_ID).and_then(|id| id.try_into().ok());
        let (id, function) = id
            .zip(field!(param.cb if UCP_AM_HANDLER_PARAM_FIELD_CB))
            .ok_or(Error::InvalidParam)?;
        let argument =
            field!(param.arg if UCP_AM_HANDLER_PARAM_FIELD_ARG).unwrap_or(std::ptr::null_mut());
        borrow(worker)?.set_am_handler(id, AmHandler::new(function, argument));
        Ok(())
    })
}

/// Sends a header and `count` elements to the peer's handler `id`. The header is copied before this
/// returns; `ucp_worker_query` tells its limit. The result is that of `ucp_tag_send_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_send_nbx(
    ep: ucp_ep_h,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let (0, Some(len @ ..=BARE_MESSAGE), Ok(endpoint), Ok(handler)) = (
            header_length,
            ordinary_len(count, param),
            borrow(ep),
            id.try_into(),
        ) {
            let data = Span::from_raw(buffer.cast(), len);
            if flags(param) & !UCP_AM_SEND_FLAG_EAGER == 0
                && endpoint.try_send_active(&automatic(handler, Span::EMPTY, false), data)
            {
                return null_mut();
            }
        }
        send_any_length(ep, id, header, header_length, buffer, count, param)
    }
}

#[inline(always)]
fn automatic(handler: u16, header: Span<'_>, wants_reply: bool) -> AmOptions<'_> {
    AmOptions {
        handler,
        header,
        wants_reply,
        protocol: Protocol::Automatic,
    }
}

/// # Safety
/// As for [`ucp_am_send_nbx`].
#[inline(never)]
unsafe extern "C" fn send_any_length(
    ep: ucp_ep_h,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let (Some(len), Ok(endpoint), Ok(handler)) =
            (ordinary_len(count, param), borrow(ep), id.try_into())
        {
            let (header, data) = (
                Span::from_raw(header.cast(), header_length),
                Span::from_raw(buffer.cast(), len),
            );
            let has = |flag| flags(param) & flag != 0;
            if !has(UCP_AM_SEND_FLAG_RNDV)
                && endpoint.try_send_active(
                    &automatic(handler, header, has(UCP_AM_SEND_FLAG_REPLY)),
                    data,
                )
            {
                return null_mut();
            }
        }
        send_slow(ep, id, header, header_length, buffer, count, param)
    }
}

/// # Safety
/// As for [`ucp_am_send_nbx`].
#[inline(never)]
unsafe extern "C" fn send_slow(
    ep: ucp_ep_h,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let notify = notify(param, CallbackKind::Send)?;
        let has = |flag| flags(param) & flag != 0;
        let options = AmOptions {
            handler: id.try_into().map_err(|_| Error::InvalidParam)?,
            header: Span::from_raw(header.cast(), header_length),
            wants_reply: has(UCP_AM_SEND_FLAG_REPLY),
            protocol: match (has(UCP_AM_SEND_FLAG_EAGER), has(UCP_AM_SEND_FLAG_RNDV)) {
                (false, false) => Protocol::Automatic,
                (true, false) => Protocol::Eager,
                (false, true) => Protocol::Rendezvous,
                (true, true) => return Err(Error::InvalidParam),
            },
        };
        let data = send_buffer(buffer, count, param)?;
        Ok(borrow(ep)?.send_active(&options, data, &notify))
    })
}

/// Receives the data that a handler was given, or told of by a rendezvous, and releases `data_desc`. Returns null if
/// it is in the buffer already, an error, or else a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_recv_data_nbx(
    worker: ucp_worker_h,
    data_desc: *mut c_void,
    buffer: *mut c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let (worker, notify) = (borrow(worker)?, notify(param, CallbackKind::Length)?);
        let outcome =
            worker.receive_active(data_desc, receive_buffer(buffer, count, param)?, &notify);
        if let (Outcome::Ended(_, info), Some(out)) = (
            outcome,
            field!(param.recv_info if UCP_OP_ATTR_FIELD_RECV_INFO in op_attr_mask),
        ) {
            store(out.length, info.length);
        }
        Ok(outcome)
    })
}

/// Releases data that a handler kept by returning `UCS_INPROGRESS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_data_release(worker: ucp_worker_h, data: *mut c_void) {
    quietly(|| unsafe { borrow(worker)?.release_active(data) });
}
