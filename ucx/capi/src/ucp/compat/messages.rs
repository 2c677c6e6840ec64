//! The older calls for tagged and active messages.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use ucx_abi::*;
use ucx_ucp::{AmHandler, AmOptions, Notify, Outcome, Protocol, Storage, TagSendMode};
use ucx_ucs::span::Span;

use super::{on_receive, on_send, or_in_progress};
use crate::convert::{borrow, required, sink, source};
use crate::result::{operation, status};
use crate::short;

/// The older form of `ucp_tag_send_nbx`. `cb` runs only if a request is returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    unsafe {
        if short::try_send::<true>(ep, buffer, count, datatype, tag) {
            null_mut()
        } else {
            send_slow(ep, buffer, count, datatype, tag, cb)
        }
    }
}

/// # Safety
/// As for [`ucp_tag_send_nb`].
#[inline(never)]
unsafe extern "C" fn send_slow(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    if unsafe { short::try_send::<false>(ep, buffer, count, datatype, tag) } {
        return null_mut();
    }
    operation(
        #[inline(always)]
        || unsafe {
            let data = source(buffer, count, datatype)?;
            Ok(borrow(ep)?.send_tag(tag, data, TagSendMode::Overlapped, &on_send(cb)))
        },
    )
}

/// Sends with `req` as the storage of the request. Returns `UCS_OK`, `UCS_INPROGRESS` or an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nbr(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    req: *mut c_void,
) -> ucs_status_t {
    unsafe {
        let op_attr_mask =
            UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FLAG_FAST_CMPL;
        let param = ucp_request_param_t {
            op_attr_mask,
            request: req,
            datatype,
            ..Default::default()
        };
        or_in_progress(crate::ucp_tag_send_nbx(ep, buffer, count, tag, &param))
    }
}

/// The older form of `ucp_tag_send_sync_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_sync_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        Ok(borrow(ep)?.send_tag_sync(tag, source(buffer, count, datatype)?, &on_send(cb)))
    })
}

/// The older form of `ucp_tag_recv_nbx`. It never returns null, and `cb` may run before it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nb(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    cb: ucp_tag_recv_callback_t,
) -> ucs_status_ptr_t {
    unsafe {
        match short::try_receive::<true>(
            worker,
            buffer,
            count,
            datatype,
            (tag, tag_mask),
            on_receive(cb),
        ) {
            Some(request) => request.as_ptr(),
            None => receive_slow(worker, buffer, count, datatype, tag, tag_mask, cb),
        }
    }
}

/// # Safety
/// As for [`ucp_tag_recv_nb`].
#[inline(never)]
unsafe extern "C" fn receive_slow(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    cb: ucp_tag_recv_callback_t,
) -> ucs_status_ptr_t {
    operation(
        #[inline(always)]
        || unsafe {
            let data = sink(buffer, count, datatype)?;
            Ok(borrow(worker)?.receive_tag(tag, tag_mask, data, &on_receive(cb)))
        },
    )
}

/// Receives with `req` as the storage of the request. Unless this returns an error, test `req` for
/// the outcome.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nbr(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    req: *mut c_void,
) -> ucs_status_t {
    status(|| unsafe {
        required(req)?;
        let chosen = Notify {
            storage: Storage::from_ptr(req),
            ..on_receive(None)
        };
        match borrow(worker)?.receive_tag(tag, tag_mask, sink(buffer, count, datatype)?, &chosen) {
            Outcome::Ended(result, _) => result,
            Outcome::Pending(_) => Ok(()),
        }
    })
}

/// The older form of `ucp_tag_msg_recv_nbx`. It never returns null, and `cb` may run before it
/// returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_msg_recv_nb(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    message: ucp_tag_message_h,
    cb: ucp_tag_recv_callback_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let (worker, room) = (borrow(worker)?, sink(buffer, count, datatype)?);
        Ok(worker.receive_message(crate::ucp::tag::taker_of(message)?, room, &on_receive(cb)))
    })
}

/// The older form of `ucp_worker_set_am_recv_handler`. Such a handler gets no header, and always
/// gets the data: the library receives a rendezvous for it, and that peer's later messages wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_set_am_handler(
    worker: ucp_worker_h,
    id: u16,
    cb: ucp_am_callback_t,
    arg: *mut c_void,
    _flags: u32,
) -> ucs_status_t {
    status(|| unsafe {
        borrow(worker)?.set_am_handler(id, AmHandler::legacy(cb, arg));
        Ok(())
    })
}

/// The older form of `ucp_am_send_nbx`. It sends no header, and never uses rendezvous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_send_nb(
    ep: ucp_ep_h,
    id: u16,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_send_callback_t,
    flags: c_uint,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let options = AmOptions {
            handler: id,
            header: Span::EMPTY,
            wants_reply: flags & UCP_AM_SEND_FLAG_REPLY != 0,
            protocol: Protocol::Eager,
        };
        Ok(borrow(ep)?.send_active(&options, source(buffer, count, datatype)?, &on_send(cb)))
    })
}

/// The older form of `ucp_stream_send_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_send_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_send_callback_t,
    _flags: c_uint,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        Ok(borrow(ep)?.send_stream(source(buffer, count, datatype)?, &on_send(cb)))
    })
}

/// The older form of `ucp_stream_recv_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_nb(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_stream_recv_callback_t,
    length: *mut usize,
    flags: c_uint,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let notify = ucx_ucp::Notify {
            callback: ucx_ucp::Callback::legacy_length(cb, std::ptr::null_mut()),
            ..Default::default()
        };
        crate::ucp::stream::receive(ep, (buffer, count, datatype), length, flags, &notify)
    })
}
