//! Puts, gets and atomics.

use std::ffi::c_void;
use std::ptr::null_mut;

use ucx_abi::*;
use ucx_ucp::{Atomic, AtomicOp, Endpoint, Notify, Outcome, Remote};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::sgl;
use crate::convert::{
    CallbackKind, borrow, contiguous_len, datatype, field, located, notify, receive_buffer,
    required, send_buffer,
};
use crate::result::operation;
use crate::short::ordinary_len;

/// # Safety
/// `rkey` must be null or a key that outlives the result.
#[inline(always)]
pub(super) unsafe fn remote<'a>(address: u64, rkey: ucp_rkey_h) -> Result<Remote<'a>> {
    let memory = unsafe { borrow(rkey) }?;
    Ok(Remote { address, memory })
}

/// The endpoint, length and target of a put or a get that may end with no request.
///
/// # Safety
/// The arguments must be as for `ucp_put_nbx`.
#[inline(always)]
unsafe fn plain_access<'a>(
    ep: ucp_ep_h,
    count: usize,
    (address, rkey): (u64, ucp_rkey_h),
    param: *const ucp_request_param_t,
) -> Option<(&'a Endpoint, usize, Remote<'a>)> {
    unsafe {
        let len = ordinary_len(count, param)?;
        Some((borrow(ep).ok()?, len, remote(address, rkey).ok()?))
    }
}

/// # Safety
/// The arguments must be as for `ucp_put_nbx`.
#[inline(always)]
pub(super) unsafe fn put(
    ep: ucp_ep_h,
    data: ucx_ucp::Source,
    address: u64,
    rkey: ucp_rkey_h,
    notify: &Notify,
) -> Result<Outcome> {
    // With no bytes to move, the rkey may be missing.
    unsafe {
        let endpoint = *borrow(ep)?;
        Ok(match data.remaining() {
            0 => endpoint.do_nothing(notify),
            _ => endpoint.put(data, remote(address, rkey)?, notify),
        })
    }
}

/// # Safety
/// The arguments must be as for `ucp_get_nbx`.
#[inline(always)]
pub(super) unsafe fn get(
    ep: ucp_ep_h,
    room: ucx_ucp::Sink,
    address: u64,
    rkey: ucp_rkey_h,
    notify: &Notify,
) -> Result<Outcome> {
    // With no bytes to move, the rkey may be missing.
    unsafe {
        let endpoint = *borrow(ep)?;
        Ok(match room.room() {
            0 => endpoint.do_nothing(notify),
            _ => endpoint.get(room, remote(address, rkey)?, notify),
        })
    }
}

/// # Safety
/// `word` must hold `width` bytes, if that is 1, 2, 4 or 8.
#[inline(always)]
unsafe fn read_word(endpoint: Endpoint, mut word: *const c_void, width: usize) -> Result<u64> {
    required(word)?;
    let on_host;
    if endpoint.has_gpus() {
        on_host = endpoint.read_operand(unsafe { Span::from_raw(word.cast(), width) })?;
        word = on_host.as_ptr().cast();
    }
    unsafe {
        match width {
            1 => Ok(word.cast::<u8>().read().into()),
            2 => Ok(word.cast::<u16>().read_unaligned().into()),
            4 => Ok(word.cast::<u32>().read_unaligned().into()),
            8 => Ok(word.cast::<u64>().read_unaligned()),
            _ => Err(Error::InvalidParam),
        }
    }
}

/// # Safety
/// `param` must be a valid parameter block.
#[inline(always)]
unsafe fn reply_buffer(param: *const ucp_request_param_t) -> *mut c_void {
    unsafe { field!(param.reply_buffer if UCP_OP_ATTR_FIELD_REPLY_BUFFER in op_attr_mask) }
        .unwrap_or(null_mut())
}

/// Describes an operation. A compare-and-swap expects `value`, and stores what `result` holds.
///
/// # Safety
/// `result` must be null, or hold `width` bytes until the operation has ended.
#[inline(always)]
pub(super) unsafe fn atomic(
    endpoint: Endpoint,
    opcode: ucp_atomic_op_t,
    value: u64,
    width: usize,
    result: *mut c_void,
) -> Result<(Atomic, Option<SpanMut<'static>>)> {
    let op = match opcode {
        UCP_ATOMIC_OP_ADD => AtomicOp::Add,
        UCP_ATOMIC_OP_SWAP => AtomicOp::Swap,
        UCP_ATOMIC_OP_CSWAP => AtomicOp::CompareSwap,
        UCP_ATOMIC_OP_AND => AtomicOp::And,
        UCP_ATOMIC_OP_OR => AtomicOp::Or,
        UCP_ATOMIC_OP_XOR => AtomicOp::Xor,
        _ => return Err(Error::InvalidParam),
    };
    unsafe {
        let atomic = Atomic {
            op,
            width: width.try_into().map_err(|_| Error::InvalidParam)?,
            operand: if op == AtomicOp::CompareSwap {
                read_word(endpoint, result, width)?
            } else {
                value
            },
            compare: value,
        };
        Ok((
            atomic,
            (!result.is_null()).then(|| SpanMut::from_raw(result.cast(), width)),
        ))
    }
}

/// Writes `count` elements to the peer's memory at `remote_addr`. It completes when the buffer is
/// free; a flush tells when the data is there, or that the peer refused it.
///
/// With the datatype `ucp_dt_make_sgl()`, `buffer` and `param->remote` are lists of `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let Some((endpoint, len, at)) = plain_access(ep, count, (remote_addr, rkey), param) {
            if endpoint.expects_hca() {
                return put_by_hca(ep, buffer, count, remote_addr, rkey, param);
            }
            if endpoint.try_put(Span::from_raw(buffer.cast(), len), at) {
                return null_mut();
            }
        }
        put_slow(ep, buffer, count, remote_addr, rkey, param)
    }
}

/// # Safety
/// As for [`ucp_put_nbx`].
#[inline(never)]
unsafe extern "C" fn put_by_hca(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let Some((endpoint, len, at)) = plain_access(ep, count, (remote_addr, rkey), param) {
            if endpoint.try_put_by_hca(Span::from_raw(buffer.cast(), len), at) {
                return null_mut();
            }
        }
        put_slow(ep, buffer, count, remote_addr, rkey, param)
    }
}

/// # Safety
/// As for [`ucp_put_nbx`].
#[inline(never)]
unsafe extern "C" fn put_slow(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let notify = notify(param, CallbackKind::Send)?;
        if datatype(param) == UCP_DATATYPE_SGL {
            return Ok(borrow(ep)?.put_each(sgl::puts(buffer, count, param)?, &notify));
        }
        let data = send_buffer(buffer, count, param)?;
        put(ep, data, remote_addr, rkey, &notify)
    })
}

/// Reads `count` elements from the peer's memory at `remote_addr`. It completes when they are in
/// the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let Some((endpoint, len, at)) = plain_access(ep, count, (remote_addr, rkey), param) {
            if endpoint.try_get(SpanMut::from_raw(buffer.cast(), len), at) {
                return null_mut();
            }
        }
        get_slow(ep, buffer, count, remote_addr, rkey, param)
    }
}

/// # Safety
/// As for [`ucp_get_nbx`].
#[inline(never)]
unsafe extern "C" fn get_slow(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let notify = notify(param, CallbackKind::Send)?;
        let data = receive_buffer(buffer, count, param)?;
        get(ep, data, remote_addr, rkey, &notify)
    })
}

/// Whether the operation was done. The commonest, a 64-bit add, gets a copy of this to itself.
///
/// # Safety
/// As for [`ucp_atomic_op_nbx`].
#[inline(always)]
unsafe fn try_short_atomic(
    ep: ucp_ep_h,
    (opcode, width): (ucp_atomic_op_t, usize),
    buffer: *const c_void,
    at: Result<Remote<'_>>,
    param: *const ucp_request_param_t,
) -> bool {
    unsafe {
        let Some(&endpoint) = borrow(ep).ok().filter(|endpoint| !endpoint.has_gpus()) else {
            return false;
        };
        let (Ok(value), Ok(at)) = (read_word(endpoint, buffer, width), at) else {
            return false;
        };
        match atomic(endpoint, opcode, value, width, reply_buffer(param)) {
            Ok(change) => endpoint.try_atomic(change, at),
            Err(_) => false,
        }
    }
}

/// Applies `opcode` with the operand in `buffer` to one aligned word of the peer's. `count` is 1,
/// and the datatype is contiguous, of 1, 2, 4 or 8 bytes. A `reply_buffer` gets the old word.
///
/// For a compare-and-swap, `buffer` holds the expected value and `reply_buffer` the new one.
///
/// With no `reply_buffer`, callback or request of the caller's, it returns no request unless
/// `UCP_OP_ATTR_FLAG_NO_IMM_CMPL` asks for one. The operand is copied, and a flush tells the outcome.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_atomic_op_nbx(
    ep: ucp_ep_h,
    opcode: ucp_atomic_op_t,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let (Some(8), 1, UCP_ATOMIC_OP_ADD) = (ordinary_len(1, param), count, opcode) {
            if try_short_atomic(
                ep,
                (UCP_ATOMIC_OP_ADD, 8),
                buffer,
                remote(remote_addr, rkey),
                param,
            ) {
                return null_mut();
            }
        }
        atomic_slow(ep, opcode, buffer, count, remote_addr, rkey, param)
    }
}

/// # Safety
/// As for [`ucp_atomic_op_nbx`].
#[inline(never)]
unsafe extern "C" fn atomic_slow(
    ep: ucp_ep_h,
    opcode: ucp_atomic_op_t,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    unsafe {
        if let (Some(width @ (4 | 8)), 1) = (ordinary_len(1, param), count) {
            if try_short_atomic(
                ep,
                (opcode, width),
                buffer,
                remote(remote_addr, rkey),
                param,
            ) {
                return null_mut();
            }
        }
    }
    operation(|| unsafe {
        let notify = notify(param, CallbackKind::Send)?;
        if count != 1 || datatype(param) & UCP_DATATYPE_CLASS_MASK != UCP_DATATYPE_CONTIG {
            return Err(Error::InvalidParam);
        }
        let width = contiguous_len(datatype(param), 1)?;
        let endpoint = *borrow(ep)?;
        let change = atomic(
            endpoint,
            opcode,
            read_word(endpoint, located(buffer, param), width)?,
            width,
            located(reply_buffer(param), param),
        )?;
        let at = remote(remote_addr, rkey)?;
        // OpenSHMEM, from Open MPI 5.0.10 on, neither waits for such a request nor frees it.
        if (*param).op_attr_mask & NEEDS_REQUEST == 0 {
            return Ok(Outcome::Ended(
                post(endpoint, change.0, at),
                Default::default(),
            ));
        }
        Ok(endpoint.atomic(change, at, &notify))
    })
}

/// With any of these, the caller of an atomic operation expects to hear of its end.
const NEEDS_REQUEST: u32 = UCP_OP_ATTR_FIELD_REPLY_BUFFER
    | UCP_OP_ATTR_FIELD_CALLBACK
    | UCP_OP_ATTR_FIELD_REQUEST
    | UCP_OP_ATTR_FLAG_NO_IMM_CMPL
    | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;

/// Starts an atomic operation that fetches nothing, with no request. A flush tells when it is done.
pub(super) fn post(endpoint: Endpoint, atomic: Atomic, at: Remote<'_>) -> Result {
    match endpoint.atomic((atomic, None), at, &Notify::default()) {
        Outcome::Ended(result, _) => result,
        Outcome::Pending(request) => {
            // SAFETY: the request is new, and nobody else has it.
            unsafe { request.release(false) };
            Ok(())
        }
    }
}
