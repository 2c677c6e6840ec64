//! The puts and gets of `cuda_copy` and `rocm_copy`. The remote address is this process's own, and
//! the rkey is not used.

use std::ffi::{c_uint, c_void};
use std::ptr::with_exposed_provenance_mut;

use ucx_abi::*;
use ucx_ucs::Result;
use ucx_ucs::span::SpanMut;

use super::buffers::fragments;
use crate::result::status;
use crate::uct::objects::Ep;

unsafe fn copy(ep: uct_ep_h, is_put: bool, local: SpanMut<'_>, remote_addr: u64) -> Result {
    unsafe {
        let (mut interface, id) = Ep::at(ep).begin()?;
        let far = SpanMut::from_raw(
            with_exposed_provenance_mut(remote_addr as usize),
            local.len(),
        );
        match is_put {
            true => interface.copy(id, far, local.as_span()),
            false => interface.copy(id, local, far.as_span()),
        }
    }
}

pub(super) unsafe extern "C" fn put_short(
    ep: uct_ep_h,
    buffer: *const c_void,
    length: c_uint,
    remote_addr: u64,
    _rkey: uct_rkey_t,
) -> ucs_status_t {
    status(|| unsafe {
        let local = SpanMut::from_raw(buffer.cast_mut().cast(), length as usize);
        copy(ep, true, local, remote_addr)
    })
}

pub(super) unsafe extern "C" fn get_short(
    ep: uct_ep_h,
    buffer: *mut c_void,
    length: c_uint,
    remote_addr: u64,
    _rkey: uct_rkey_t,
) -> ucs_status_t {
    status(|| unsafe {
        let local = SpanMut::from_raw(buffer.cast(), length as usize);
        copy(ep, false, local, remote_addr)
    })
}

pub(super) unsafe extern "C" fn zcopy<const IS_PUT: bool>(
    ep: uct_ep_h,
    iov: *const uct_iov_t,
    iovcnt: usize,
    mut remote_addr: u64,
    _rkey: uct_rkey_t,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    status(|| unsafe {
        for (fragment, _) in fragments(iov, iovcnt)?.1 {
            copy(ep, IS_PUT, fragment, remote_addr)?;
            remote_addr += fragment.len() as u64;
        }
        Ok(())
    })
}
