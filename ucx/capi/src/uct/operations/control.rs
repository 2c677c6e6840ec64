//! Progress, pending requests, flushes and the life of an interface's endpoints.

use std::ffi::{c_uint, c_void};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_uct::iface::Progress;

use super::{completing, started};
use crate::convert::required;
use crate::result::{quietly, status};
use crate::uct::interface::write_address;
use crate::uct::objects::{Ep, Iface, hold};

pub(super) unsafe extern "C" fn progress<H>(iface: *mut H) -> c_uint {
    // SAFETY: an interface is in its worker's queue only while it is open.
    unsafe { hold::<Iface, _>(iface).map_or(0, |iface| iface.progress() as c_uint) }
}

/// Changes the directions that are enabled. One poll serves both.
unsafe fn enable(handle: uct_iface_h, change: impl FnOnce(c_uint) -> c_uint) {
    quietly(|| {
        let iface = unsafe { Iface::at(handle) }?;
        let (enabled, id) = &mut *iface.enabled.lock().unwrap();
        *enabled = change(*enabled) & (UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        if *enabled == 0 {
            iface
                .queue
                .callbacks
                .remove(std::mem::replace(id, UCS_CALLBACKQ_ID_NULL));
        } else if *id == UCS_CALLBACKQ_ID_NULL {
            *id = iface.queue.callbacks.add(progress, handle.cast(), None);
        }
        Ok(())
    });
}

pub(super) unsafe extern "C" fn progress_enable(iface: uct_iface_h, flags: c_uint) {
    unsafe { enable(iface, |enabled| enabled | flags) }
}

pub(crate) unsafe extern "C" fn progress_disable(iface: uct_iface_h, flags: c_uint) {
    unsafe { enable(iface, |enabled| enabled & !flags) }
}

pub(super) unsafe extern "C" fn pending_add(
    ep: uct_ep_h,
    req: *mut uct_pending_req_t,
    _flags: c_uint,
) -> ucs_status_t {
    status(|| unsafe {
        let ep = required(req).and(hold::<Ep, _>(ep))?;
        // The operation itself tells why a failed endpoint takes nothing.
        ep.check().or(Err(Error::Busy))?;
        if ep.pending.borrow().is_empty() && ep.iface.interface()?.has_room(ep.id) {
            return Err(Error::Busy);
        }
        let (mut pending, mut waiting) = (ep.pending.borrow_mut(), ep.iface.waiting.borrow_mut());
        (pending.try_reserve(1).and(waiting.try_reserve(1))).or(Err(Error::NoMemory))?;
        pending.push_back(req);
        if !ep.is_waiting.replace(true) {
            waiting.push_back(Rc::clone(&ep));
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn pending_purge(
    ep: uct_ep_h,
    cb: uct_pending_purge_callback_t,
    arg: *mut c_void,
) {
    quietly(|| unsafe {
        for request in Ep::at(ep).pending.take() {
            cb.inspect(|cb| cb(request, arg));
        }
        Ok(())
    });
}

pub(super) unsafe extern "C" fn flush(
    ep: uct_ep_h,
    flags: c_uint,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    started(|| unsafe {
        if flags & UCT_FLUSH_FLAG_CANCEL != 0 {
            hold::<Ep, _>(ep)?.cancel();
            return Ok(Progress::Done(0));
        }
        let (mut interface, id) = Ep::at(ep).begin()?;
        interface.flush_ep(id, (!comp.is_null()).then(|| completing(comp)))
    })
}

pub(super) unsafe extern "C" fn flush_all(
    iface: uct_iface_h,
    _flags: c_uint,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    started(|| unsafe {
        if !comp.is_null() {
            return Err(Error::Unsupported);
        }
        let iface = Iface::at(iface)?;
        let progress = iface.interface()?.flush()?;
        let is_blocked = |ep: &Rc<Ep>| ep.begin().err() == Some(Error::NoResource);
        let has_pending = iface.waiting.borrow().iter().any(is_blocked);
        Ok(if has_pending {
            Progress::Started
        } else {
            progress
        })
    })
}

/// A link keeps its messages in order, so only loads, stores and HCAs need it.
pub(super) extern "C" fn fence<H>(_: *mut H, _flags: c_uint) -> ucs_status_t {
    std::sync::atomic::fence(SeqCst);
    UCS_OK
}

pub(super) unsafe extern "C" fn fence_hca(iface: uct_iface_h, _flags: c_uint) -> ucs_status_t {
    status(|| unsafe { Iface::at(iface)?.interface().map(|mut it| it.fence_hca()) })
}

pub(super) unsafe extern "C" fn fence_hca_of_ep(ep: uct_ep_h, flags: c_uint) -> ucs_status_t {
    unsafe { fence_hca((*ep).iface, flags) }
}

pub(super) unsafe extern "C" fn check(
    ep: uct_ep_h,
    _flags: c_uint,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    status(|| unsafe { Ep::at(ep) }.check())
}

/// Any endpoint reaches the whole interface, so that is what its address names.
pub(super) unsafe extern "C" fn get_address(
    ep: uct_ep_h,
    addr: *mut uct_ep_addr_t,
) -> ucs_status_t {
    status(|| unsafe { write_address(addr.cast(), &Ep::at(ep).iface.interface()?.address()) })
}

pub(super) unsafe extern "C" fn connect_to_ep(
    ep: uct_ep_h,
    _dev_addr: *const uct_device_addr_t,
    ep_addr: *const uct_ep_addr_t,
) -> ucs_status_t {
    status(|| unsafe { Ep::at(ep).connect(ep_addr.cast()) })
}

pub(super) unsafe extern "C" fn destroy(ep: uct_ep_h) {
    quietly(|| unsafe { hold::<Ep, _>(ep) }.map(|ep| ep.destroy()));
}
