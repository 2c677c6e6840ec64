//! Puts and gets.

use std::ffi::{c_uint, c_void};

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_uct::iface::{MAX_DATA, Progress, Reach};
use ucx_uct::md::Rights;

use super::buffers::{fragments, packer};
use super::{completing, length, started};
use crate::result::status;
use crate::uct::memory::{memory_of, remote};
use crate::uct::objects::Ep;

pub(super) unsafe extern "C" fn put_short(
    ep: uct_ep_h,
    buffer: *const c_void,
    length: c_uint,
    remote_addr: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    status(|| unsafe {
        let (mut interface, id) = Ep::at(ep).begin()?;
        let data = Span::from_raw(buffer.cast(), length as usize);
        interface.put_short(id, remote(remote_addr, rkey)?, data)
    })
}

pub(super) unsafe extern "C" fn put_bcopy(
    ep: uct_ep_h,
    pack_cb: uct_pack_callback_t,
    arg: *mut c_void,
    remote_addr: u64,
    rkey: uct_rkey_t,
) -> isize {
    length(|| unsafe {
        let ((mut interface, id), mut len) = (Ep::at(ep).begin()?, 0);
        interface.put_bcopy(
            id,
            remote(remote_addr, rkey)?,
            packer(pack_cb, arg, &mut len)?,
        )?;
        Ok(len)
    })
}

pub(super) unsafe extern "C" fn zcopy<const IS_PUT: bool>(
    ep: uct_ep_h,
    iov: *const uct_iov_t,
    iovcnt: usize,
    remote_addr: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    started(|| unsafe {
        let (mut interface, id) = Ep::at(ep).begin()?;
        // Only a domain with `UCT_MD_FLAG_NEED_MEMH` can count on that field.
        let has_handles = Ep::at(ep).iface.component.reach == Reach::Hca;
        let handle = |memh| has_handles.then(|| memory_of(memh).ok()).flatten();
        let (len, fragments) = fragments(iov, iovcnt)?;
        interface.zcopy(
            id,
            if IS_PUT { Rights::PUT } else { Rights::GET },
            remote(remote_addr, rkey)?,
            (len, fragments.map(|(bytes, memh)| (bytes, handle(memh)))),
            completing(comp),
        )
    })
}

pub(super) unsafe extern "C" fn get_short(
    ep: uct_ep_h,
    buffer: *mut c_void,
    length: c_uint,
    remote_addr: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    status(|| unsafe {
        let (mut interface, id) = Ep::at(ep).begin()?;
        let source = interface.view(id, remote(remote_addr, rkey)?, length as usize)?;
        SpanMut::from_raw(buffer.cast(), source.len()).copy_from(source);
        Ok(())
    })
}

pub(super) unsafe extern "C" fn get_bcopy(
    ep: uct_ep_h,
    unpack_cb: uct_unpack_callback_t,
    arg: *mut c_void,
    length: usize,
    remote_addr: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the copy belongs to the callback, which outlives every use of its bytes.
    started(|| unsafe {
        let (ep, from) = (Ep::at(ep), remote(remote_addr, rkey)?);
        let unpack = unpack_cb.ok_or(Error::InvalidParam)?;
        let (mut interface, id) = ep.begin()?;
        if ep.iface.component.has_pointers() {
            let source = interface.view(id, from, length)?;
            drop(interface);
            unpack(arg, source.as_ptr().cast(), length);
            return Ok(Progress::Done(0));
        }
        if length > MAX_DATA {
            return Err(Error::InvalidParam);
        }
        let mut copy = HeapBytes::new(length)?;
        let (room, complete) = (
            SpanMut::from_raw(copy.span_mut().as_ptr(), length),
            completing(comp),
        );
        interface.zcopy(
            id,
            Rights::GET,
            from,
            (length, [(room, None)].into_iter()),
            move |outcome| {
                if outcome.is_ok() {
                    unpack(arg, copy.span().as_ptr().cast(), length);
                }
                complete(outcome);
            },
        )
    })
}
