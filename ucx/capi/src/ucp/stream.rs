//! Streams.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use ucx_abi::*;
use ucx_ucp::{Notify, Outcome, Request, StreamGoal};
use ucx_ucs::Result;
use ucx_ucs::span::{Span, SpanMut};

use super::request::test_receive;
use crate::convert::{
    CallbackKind, borrow, contiguous_len, datatype, flags, located, notify, required, send_buffer,
    sink, store,
};
use crate::result::{length, operation, pointer, quietly};
use crate::short::{ordinary_len, plain_len};

#[inline(always)]
fn goal(flags: u32, datatype: ucp_datatype_t) -> Result<StreamGoal> {
    Ok(match datatype & UCP_DATATYPE_CLASS_MASK {
        _ if flags & UCP_STREAM_RECV_FLAG_WAITALL != 0 => StreamGoal::Full,
        UCP_DATATYPE_CONTIG => StreamGoal::Elements(contiguous_len(datatype, 1)?),
        _ => StreamGoal::Elements(1),
    })
}

/// # Safety
/// As for [`ucp_stream_recv_nbx`].
#[inline(always)]
unsafe fn try_short_receive(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> Option<Request> {
    unsafe {
        let notify = notify(param, CallbackKind::Length).ok()?;
        if (*param).op_attr_mask & UCP_OP_ATTR_FIELD_MEMH != 0 {
            return None;
        }
        let buffer = SpanMut::from_raw(buffer.cast(), plain_len(count, datatype(param))?);
        borrow(ep).ok()?.try_receive_stream(
            buffer,
            goal(flags(param), datatype(param)).ok()?,
            notify,
        )
    }
}

/// # Safety
/// The arguments must be as for `ucp_stream_recv_nb`.
pub(super) unsafe fn receive(
    ep: ucp_ep_h,
    (buffer, count, datatype): (*mut c_void, usize, ucp_datatype_t),
    length: *mut usize,
    flags: u32,
    notify: &Notify,
) -> Result<Outcome> {
    let goal = goal(flags, datatype)?;
    unsafe {
        let outcome = borrow(ep)?.receive_stream(sink(buffer, count, datatype)?, goal, notify);
        if let Outcome::Ended(_, info) = outcome {
            store(length, info.length);
        }
        Ok(outcome)
    }
}

/// Appends `count` elements to the stream towards the endpoint's partner. The result is that of
/// `ucp_tag_send_nbx`. It waits for a receive only past `UCX_UNEXPECTED_LIMIT` of unread bytes.
///
/// The partner of the nth endpoint from one worker to another is the nth in the other direction,
/// and that of a client's endpoint is the one that the server made for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let (Some(len), Ok(endpoint)) = (ordinary_len(count, param), borrow(ep)) {
            if endpoint.try_send_stream(Span::from_raw(buffer.cast(), len)) {
                return null_mut();
            }
        }
        send_slow(ep, buffer, count, param)
    }
}

/// # Safety
/// As for [`ucp_stream_send_nbx`].
#[inline(never)]
unsafe extern "C" fn send_slow(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let notify = notify(param, CallbackKind::Send)?;
        let data = send_buffer(buffer, count, param)?;
        Ok(borrow(ep)?.send_stream(data, &notify))
    })
}

/// Receives at least one whole element from the stream and at most `count`, or with
/// `UCP_STREAM_RECV_FLAG_WAITALL` all of them. Returns null if `*length` bytes are in the buffer
/// already, an error, or else a request. What arrived before the peer failed can still be received.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    length: *mut usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        match try_short_receive(ep, buffer, count, param) {
            Some(request) => request.as_ptr(),
            None => receive_slow(ep, buffer, count, length, param),
        }
    }
}

/// # Safety
/// As for [`ucp_stream_recv_nbx`].
#[inline(never)]
unsafe extern "C" fn receive_slow(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    length: *mut usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let notify = notify(param, CallbackKind::Length)?;
        receive(
            ep,
            (located(buffer, param), count, datatype(param)),
            length,
            flags(param),
            &notify,
        )
    })
}

/// Lends the next `*length` bytes of the stream until `ucp_stream_data_release`. Returns null if
/// none have arrived, or an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_data_nb(
    ep: ucp_ep_h,
    length: *mut usize,
) -> ucs_status_ptr_t {
    pointer(|| unsafe {
        let bytes = borrow(ep)?.borrow_stream_bytes()?;
        Ok(bytes.map_or(null_mut(), |bytes| {
            store(length, bytes.len());
            bytes.as_ptr().cast()
        }))
    })
}

/// Gives back bytes that `ucp_stream_recv_data_nb` has lent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_data_release(ep: ucp_ep_h, data: *mut c_void) {
    quietly(|| unsafe { borrow(ep)?.release_stream_bytes(data) });
}

/// Like `ucp_request_check_status`. Once the receive has ended, it also stores how many bytes it got.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_request_test(
    request: *mut c_void,
    length_p: *mut usize,
) -> ucs_status_t {
    unsafe { test_receive(request, |received| store(length_p, received.length)) }
}

/// Lists up to `max_eps` endpoints on which bytes have arrived since they were last listed, and
/// still wait. Returns how many, or a negative status. It does not progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_worker_poll(
    worker: ucp_worker_h,
    poll_eps: *mut ucp_stream_poll_ep_t,
    max_eps: usize,
    _flags: c_uint,
) -> isize {
    length(|| unsafe {
        for index in 0..max_eps {
            required(poll_eps)?;
            let Some((endpoint, user_data)) = borrow(worker)?.next_ready_stream()? else {
                return Ok(index);
            };
            poll_eps.add(index).write(ucp_stream_poll_ep_t {
                ep: endpoint.as_ptr().cast(),
                user_data,
                ..Default::default()
            });
        }
        Ok(max_eps)
    })
}
