//! The tables through which the inline functions of `uct.h` call the library.
//!
//! Each entry is safe to call with what the header says of its inline function.

mod am;
mod atomics;
mod buffers;
mod control;
mod gpu;
mod locked;
mod rma;
mod unsupported;

use ucx_abi::*;
use ucx_ucs::Result;
use ucx_uct::iface::{Component, Progress, Reach};

pub(super) use self::control::progress_disable;
pub(super) use self::locked::add_locks;
pub(super) use self::unsupported::NOTHING;
use super::*;
use crate::result::{code, length};

/// Every entry that the component's attributes do not announce refuses.
pub(super) fn table(component: &Component) -> uct_iface_ops_t {
    let mut ops = uct_iface_ops_t {
        ep_pending_add: Some(control::pending_add),
        ep_pending_purge: Some(control::pending_purge),
        ep_flush: Some(control::flush),
        ep_fence: Some(control::fence),
        ep_check: Some(control::check),
        ep_create: Some(uct_ep_create),
        ep_destroy: Some(control::destroy),
        iface_flush: Some(control::flush_all),
        iface_fence: Some(control::fence),
        iface_progress_enable: Some(control::progress_enable),
        iface_progress_disable: Some(progress_disable),
        iface_progress: Some(control::progress),
        iface_event_fd_get: Some(uct_iface_event_fd_get),
        iface_event_arm: Some(uct_iface_event_arm),
        iface_close: Some(uct_iface_close),
        iface_query: Some(uct_iface_query),
        iface_get_device_address: Some(uct_iface_get_device_address),
        iface_get_address: Some(uct_iface_get_address),
        iface_is_reachable: Some(uct_iface_is_reachable),
        ..NOTHING
    };
    if component.has_messages() {
        ops = uct_iface_ops_t {
            ep_put_short: Some(rma::put_short),
            ep_put_bcopy: Some(rma::put_bcopy),
            ep_get_bcopy: Some(rma::get_bcopy),
            ep_atomic32_post: Some(atomics::post),
            ep_atomic64_post: Some(atomics::post),
            ep_atomic32_fetch: Some(atomics::fetch),
            ep_atomic64_fetch: Some(atomics::fetch),
            ep_atomic_cswap32: Some(atomics::compare_swap),
            ep_atomic_cswap64: Some(atomics::compare_swap),
            ..ops
        };
        am::add_to::<false>(&mut ops);
    }
    if component.has_pointers() {
        ops.ep_get_short = Some(rma::get_short);
    }
    if component.reach == Reach::GpuCopy {
        ops.ep_put_short = Some(gpu::put_short);
        ops.ep_get_short = Some(gpu::get_short);
        ops.ep_put_zcopy = Some(gpu::zcopy::<true>);
        ops.ep_get_zcopy = Some(gpu::zcopy::<false>);
    } else if component.registers() {
        ops.ep_put_zcopy = Some(rma::zcopy::<true>);
        ops.ep_get_zcopy = Some(rma::zcopy::<false>);
    }
    if component.reach == Reach::Hca {
        am::add_to::<true>(&mut ops);
        ops.ep_fence = Some(control::fence_hca_of_ep);
        ops.iface_fence = Some(control::fence_hca);
    }
    if component.is_network() {
        ops.ep_get_address = Some(control::get_address);
        ops.ep_connect_to_ep = Some(control::connect_to_ep);
    }
    ops
}

/// For a function that returns `UCS_OK` if it has ended, and otherwise `UCS_INPROGRESS`.
#[inline(always)]
pub(super) fn in_progress_unless(has_ended: impl FnOnce() -> Result<bool>) -> ucs_status_t {
    match has_ended() {
        Ok(false) => UCS_INPROGRESS,
        outcome => code(outcome.map(drop)),
    }
}

#[inline(always)]
fn started(work: impl FnOnce() -> Result<Progress>) -> ucs_status_t {
    in_progress_unless(|| Ok(work()? != Progress::Started))
}

/// What counts a completion down when its operation ends.
///
/// # Safety
/// `comp` must be null, or last until the result is called or dropped.
unsafe fn completing(comp: *mut uct_completion_t) -> impl FnOnce(Result<u64>) + 'static {
    move |outcome| {
        if comp.is_null() {
            return;
        }
        unsafe {
            if (*comp).status == UCS_OK {
                (*comp).status = code(outcome.map(drop));
            }
            (*comp).count -= 1;
            if let (0, Some(func)) = ((*comp).count, (*comp).func) {
                func(comp);
            }
        }
    }
}
