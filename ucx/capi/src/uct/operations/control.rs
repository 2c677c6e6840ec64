//! Progress, pending requests, flushes and the life of an interface's endpoints.

use std::ffi::{c_uint, c_void};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_uct::api::Progress;

use super::{completing, in_progress_unless, started};
use crate::convert::required;
use crate::result::{quietly, status};
use crate::uct::interface::write_address;
use crate::uct::objects::{Ep, Iface, State, hold};

pub(super) unsafe extern "C" fn progress<H>(iface: *mut H) -> c_uint {
    // SAFETY: an interface is in its own table, and in its worker's queue only while it is open.
    unsafe { hold::<Iface, _>(iface).map_or(0, |iface| iface.progress() as c_uint) }
}

/// Changes the directions that are enabled. One poll serves both.
unsafe fn enable(handle: uct_iface_h, change: impl FnOnce(c_uint) -> c_uint) {
    quietly(|| {
        // SAFETY: an interface is in its own table.
        let iface = unsafe { Iface::at(handle) }?;
        let (enabled, id) = &mut *iface.enabled.lock().unwrap();
        *enabled = change(*enabled) & (UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        if *enabled == 0 {
            iface
                .queue
                .remove(std::mem::replace(id, UCS_CALLBACKQ_ID_NULL));
        } else if *id == UCS_CALLBACKQ_ID_NULL {
            *id = iface.queue.add(progress, handle.cast(), false);
        }
        Ok(())
    });
}

pub(super) unsafe extern "C" fn progress_enable(iface: uct_iface_h, flags: c_uint) {
    // SAFETY: the caller passes what the header describes.
    unsafe { enable(iface, |enabled| enabled | flags) }
}

pub(crate) unsafe extern "C" fn progress_disable(iface: uct_iface_h, flags: c_uint) {
    // SAFETY: the caller passes what the header describes.
    unsafe { enable(iface, |enabled| enabled & !flags) }
}

pub(super) unsafe extern "C" fn pending_add(
    ep: uct_ep_h,
    req: *mut uct_pending_req_t,
    _flags: c_uint,
) -> ucs_status_t {
    // SAFETY: the caller passes what the header describes.
    status(|| unsafe {
        let ep = required(req).and(hold::<Ep, _>(ep))?;
        // The operation itself tells why a failed endpoint takes nothing.
        let link = ep.link().or(Err(Error::Busy))?;
        if ep.pending.borrow().is_empty() && !ep.iface.interface()?.is_full(link) {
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
    // SAFETY: the caller passes what the header describes.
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
    // SAFETY: the caller passes what the header describes.
    started(|| unsafe {
        if flags & UCT_FLUSH_FLAG_CANCEL != 0 {
            hold::<Ep, _>(ep)?.cancel();
            return Ok(Progress::Ended(0));
        }
        let ep = Ep::at(ep);
        if ep.state.get() == State::Unconnected {
            return Ok(Progress::Ended(0));
        }
        let (mut interface, route) = ep.begin()?;
        interface.flush(route, (!comp.is_null()).then(|| completing(comp)))
    })
}

pub(super) unsafe extern "C" fn flush_all(
    iface: uct_iface_h,
    _flags: c_uint,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the caller passes what the header describes.
    in_progress_unless(|| unsafe {
        if !comp.is_null() {
            return Err(Error::Unsupported);
        }
        let mut has_ended = true;
        // A failed endpoint has ended all its operations.
        for ep in Iface::at(iface)?
            .endpoints
            .borrow()
            .values()
            .filter(|ep| ep.link().is_ok())
        {
            let flushed = ep
                .begin()
                .and_then(|(mut interface, route)| interface.flush(route, None::<fn(_)>));
            has_ended &= flushed != Err(Error::NoResource) && flushed? != Progress::Started;
        }
        Ok(has_ended)
    })
}

/// A link keeps its messages in order, so only loads and stores need it.
pub(super) extern "C" fn fence<H>(_: *mut H, _flags: c_uint) -> ucs_status_t {
    std::sync::atomic::fence(SeqCst);
    UCS_OK
}

pub(super) unsafe extern "C" fn check(
    ep: uct_ep_h,
    _flags: c_uint,
    _comp: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: the caller passes what the header describes.
    status(|| unsafe { Ep::at(ep) }.link().map(drop))
}

/// Any endpoint reaches the whole interface, so that is what its address names.
pub(super) unsafe extern "C" fn get_address(
    ep: uct_ep_h,
    addr: *mut uct_ep_addr_t,
) -> ucs_status_t {
    // SAFETY: the caller passes what the header describes.
    status(|| unsafe { write_address(addr.cast(), &Ep::at(ep).iface.interface()?.address()) })
}

pub(super) unsafe extern "C" fn connect_to_ep(
    ep: uct_ep_h,
    _dev_addr: *const uct_device_addr_t,
    ep_addr: *const uct_ep_addr_t,
) -> ucs_status_t {
    // SAFETY: the caller passes what the header describes.
    status(|| unsafe {
        let ep = Ep::at(ep);
        if ep.state.get() != State::Unconnected {
            return Err(Error::AlreadyExists);
        }
        Ep::connect(&ep.iface, ep_addr.cast()).map(|state| ep.state.set(state))
    })
}

pub(super) unsafe extern "C" fn destroy(ep: uct_ep_h) {
    // SAFETY: the caller passes what the header describes.
    quietly(|| unsafe { hold::<Ep, _>(ep) }.map(Ep::destroy));
}
