//! Tagged messages.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ucx_abi::*;
use ucx_ucp::{Notify, Outcome, TagSendMode};

use crate::convert::{
    CallbackKind, borrow, datatype, field, into_handle, notify, receive_buffer, reclaim,
    room_for_handle, send_buffer, store,
};
use crate::result::operation;
use crate::short;

/// What a receive may ask for, if its request is just to be polled.
const PLAIN_RECEIVE: u32 =
    UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_RECV_INFO | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;

/// # Safety
/// As for [`ucp_tag_send_nbx`].
#[inline(always)]
unsafe fn try_short_send<const FIRST: bool>(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> bool {
    unsafe {
        is_plain_send(param) && short::try_send::<FIRST>(ep, buffer, count, datatype(param), tag)
    }
}

/// # Safety
/// `param` must be null or a valid parameter block.
#[inline(always)]
unsafe fn is_plain_send(param: *const ucp_request_param_t) -> bool {
    const SPECIAL: u32 = UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_MEMH;
    !param.is_null() && unsafe { (*param).op_attr_mask } & SPECIAL == 0
}

/// Reports a receive that ended at once where the caller asked for that.
///
/// # Safety
/// `param` must be a valid parameter block.
#[inline(always)]
unsafe fn report(outcome: Outcome, param: *const ucp_request_param_t) -> Outcome {
    unsafe {
        if let (Outcome::Ended(_, info), Some(out)) = (
            outcome,
            field!(param.recv_info if UCP_OP_ATTR_FIELD_RECV_INFO in op_attr_mask),
        ) {
            store(out.tag_info, info);
        }
    }
    outcome
}

/// Sends `count` elements with `tag`. Returns null if the buffer is free already, an error, or else
/// a request. Messages to one peer are matched in the order of their sends.
///
/// A send that has completed arrives even if the sender never calls the library again.
/// Over TCP, the worker must exist until the peer has stopped sending to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if short::expects_hca(ep) {
            send_by_hca(ep, buffer, count, tag, param)
        } else if try_short_send::<true>(ep, buffer, count, tag, param) {
            null_mut()
        } else {
            send_slow(ep, buffer, count, tag, param)
        }
    }
}

/// # Safety
/// As for [`ucp_tag_send_nbx`].
#[inline(never)]
unsafe extern "C" fn send_by_hca(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if is_plain_send(param) && short::try_send_by_hca(ep, buffer, count, datatype(param), tag) {
            return null_mut();
        }
        send_slow(ep, buffer, count, tag, param)
    }
}

/// # Safety
/// As for [`ucp_tag_send_nbx`].
#[inline(never)]
unsafe extern "C" fn send_slow(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    if unsafe { try_short_send::<false>(ep, buffer, count, tag, param) } {
        return null_mut();
    }
    operation(
        #[inline(always)]
        || unsafe {
            let (endpoint, notify) = (*borrow(ep)?, notify(param, CallbackKind::Send)?);
            let mode = match (*param).op_attr_mask & UCP_OP_ATTR_FLAG_FAST_CMPL {
                0 => TagSendMode::Overlapped,
                _ => TagSendMode::Blocking,
            };
            let data = send_buffer(buffer, count, param)?;
            Ok(endpoint.send_tag(tag, data, mode, &notify))
        },
    )
}

/// Like `ucp_tag_send_nbx`, but it completes only once a receive has matched, so it never returns
/// null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_sync_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let notify = notify(param, CallbackKind::Send)?;
        let data = send_buffer(buffer, count, param)?;
        Ok(borrow(ep)?.send_tag_sync(tag, data, &notify))
    })
}

/// Receives the oldest message whose tag equals `tag` in the bits of `tag_mask`. Returns null if it
/// is in the buffer already, an error, or else a request.
///
/// A message that does not fit fills the buffer and gives `UCS_ERR_MESSAGE_TRUNCATED`; its tag and
/// its whole length are still reported.
///
/// With `UCP_OP_ATTR_FLAG_NO_IMM_CMPL`, the callback may run within this call if the message has at
/// most 4 KiB and the mask leaves out at most two bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if param.is_null() || (*param).op_attr_mask & !PLAIN_RECEIVE != 0 {
            return receive_notifying(worker, buffer, count, tag, tag_mask, param);
        }
        match short::try_receive::<false>(
            worker,
            buffer,
            count,
            datatype(param),
            (tag, tag_mask),
            Notify::default(),
        ) {
            Some(request) => request.as_ptr(),
            None => receive_slow(worker, buffer, count, tag, tag_mask, param),
        }
    }
}

/// # Safety
/// As for [`ucp_tag_recv_nbx`].
#[inline(never)]
unsafe extern "C" fn receive_notifying(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        let is_plain = |_: &_| (*param).op_attr_mask & UCP_OP_ATTR_FIELD_MEMH == 0;
        if let Some(notify) = notify(param, CallbackKind::Tag).ok().filter(is_plain) {
            if let Some(request) = short::try_receive::<true>(
                worker,
                buffer,
                count,
                datatype(param),
                (tag, tag_mask),
                notify,
            ) {
                return request.as_ptr();
            }
        }
        receive_slow(worker, buffer, count, tag, tag_mask, param)
    }
}

/// # Safety
/// As for [`ucp_tag_recv_nbx`].
#[inline(never)]
unsafe extern "C" fn receive_slow(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(
        #[inline(always)]
        || unsafe {
            let (worker, notify) = (borrow(worker)?, notify(param, CallbackKind::Tag)?);
            let room = receive_buffer(buffer, count, param)?;
            Ok(report(
                worker.receive_tag(tag, tag_mask, room, &notify),
                param,
            ))
        },
    )
}

/// Looks for the message that such a receive would match now, without progressing, and describes it
/// in `info`. Returns null if there is none.
///
/// With `remove`, the message leaves matching, and the result must go to `ucp_tag_msg_recv_nbx`.
/// Without, the result only says that there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_probe_nb(
    worker: ucp_worker_h,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    remove: c_int,
    info: *mut ucp_tag_recv_info_t,
) -> ucp_tag_message_h {
    let probe = || unsafe {
        let worker = borrow(worker).ok()?;
        let ((sender_tag, length), handle) = if remove == 0 {
            (worker.probe(tag, tag_mask)?, std::ptr::dangling_mut())
        } else {
            // Without memory for its handle, the message stays in matching.
            worker
                .probe(tag, tag_mask)
                .and_then(|_| room_for_handle().ok())?;
            let message = worker.take_message(tag, tag_mask)?;
            (message.envelope(), into_handle(Box::new(message)))
        };
        store(info, ucp_tag_recv_info_t { sender_tag, length });
        Some(handle)
    };
    probe().unwrap_or(null_mut())
}

/// Takes the message back from C, once its receive is sure to start.
///
/// # Safety
/// `message` must be null, or a handle from `ucp_tag_probe_nb` that has not been received.
pub(super) unsafe fn taker_of(
    message: ucp_tag_message_h,
) -> ucx_ucs::Result<impl FnOnce() -> ucx_ucp::Message> {
    crate::convert::required(message)?;
    // SAFETY: the handle is live and not null, and the closure runs at most once.
    Ok(move || *unsafe { reclaim(message) }.expect("it is not null"))
}

/// Receives a message that a probe has removed, as `ucp_tag_recv_nbx` would. If the receive cannot
/// start, as for want of memory, the handle stays good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_msg_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    message: ucp_tag_message_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let (worker, notify) = (borrow(worker)?, notify(param, CallbackKind::Tag)?);
        let room = receive_buffer(buffer, count, param)?;
        Ok(report(
            worker.receive_message(taker_of(message)?, room, &notify),
            param,
        ))
    })
}
