//! Active messages. Every form is copied at once, so none is ever in progress.

use std::ffi::{c_uint, c_void};

use ucx_abi::*;
use ucx_ucs::Result;
use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::iface::MAX_DATA;

use super::buffers::{fragments, packer};
use super::length;
use crate::result::status;
use crate::uct::objects::Ep;

pub(super) fn add_to<const HAS_HCA: bool>(ops: &mut uct_iface_ops_t) {
    ops.ep_am_short = Some(short::<HAS_HCA>);
    ops.ep_am_short_iov = Some(short_iov::<HAS_HCA>);
    ops.ep_am_bcopy = Some(bcopy::<HAS_HCA>);
    ops.ep_am_zcopy = Some(zcopy::<HAS_HCA>);
}

#[inline(always)]
unsafe fn send<const HAS_HCA: bool>(
    ep: uct_ep_h,
    id: u8,
    most: usize,
    fill: impl FnOnce(SpanMut<'_>) -> usize,
) -> Result {
    // SAFETY: only an interface's endpoints have this table.
    let ep = unsafe { Ep::at(ep) };
    let (mut interface, ep_id) = ep.begin()?;
    interface.send_am::<HAS_HCA>(
        ep_id,
        id,
        most,
        #[inline(always)]
        |room| {
            let len = fill(room);
            unsafe { ep.iface.trace(UCT_AM_TRACE_TYPE_SEND, id, room.take(len)) };
            len
        },
    )
}

unsafe extern "C" fn short<const HAS_HCA: bool>(
    ep: uct_ep_h,
    id: u8,
    header: u64,
    payload: *const c_void,
    length: c_uint,
) -> ucs_status_t {
    status(|| unsafe {
        let payload = Span::from_raw(payload.cast(), length as usize);
        let len = size_of_val(&header) + payload.len();
        send::<HAS_HCA>(ep, id, len, |mut room| {
            room.push(header.to_ne_bytes());
            room.copy_from(payload);
            len
        })
    })
}

unsafe extern "C" fn short_iov<const HAS_HCA: bool>(
    ep: uct_ep_h,
    id: u8,
    iov: *const uct_iov_t,
    iovcnt: usize,
) -> ucs_status_t {
    unsafe {
        zcopy::<HAS_HCA>(
            ep,
            id,
            std::ptr::null(),
            0,
            iov,
            iovcnt,
            0,
            std::ptr::null_mut(),
        )
    }
}

unsafe extern "C" fn bcopy<const HAS_HCA: bool>(
    ep: uct_ep_h,
    id: u8,
    pack_cb: uct_pack_callback_t,
    arg: *mut c_void,
    _flags: c_uint,
) -> isize {
    length(|| unsafe {
        let mut len = 0;
        send::<HAS_HCA>(ep, id, MAX_DATA, packer(pack_cb, arg, &mut len)?)?;
        Ok(len)
    })
}

unsafe extern "C" fn zcopy<const HAS_HCA: bool>(
    ep: uct_ep_h,
    id: u8,
    header: *const c_void,
    header_length: c_uint,
    iov: *const uct_iov_t,
    iovcnt: usize,
    _flags: c_uint,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    status(|| unsafe {
        let header = Span::from_raw(header.cast(), header_length as usize);
        let (len, fragments) = fragments(iov, iovcnt)?;
        send::<HAS_HCA>(ep, id, len.saturating_add(header.len()), |room| {
            fragments.fold(room.copy_from(header), |at, (fragment, _)| {
                at + room.skip(at).copy_from(fragment.as_span())
            })
        })
    })
}
