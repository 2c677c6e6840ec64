//! Memory events.

mod calls;
mod options;
mod private;

use std::ffi::{c_int, c_void};

use ucx_abi::{ucm_event_callback_t, ucs_status_t};
use ucx_ucm::Handler;
use ucx_ucs::Error;

use crate::result::status;

/// Calls `cb` with `arg` on each of `events`. Handlers of lower `priority` run first, and those of
/// negative priority before the call itself: they may change its arguments, or supply its result.
///
/// This installs the hooks, unless the events are external or `UCM_EVENT_FLAG_NO_INSTALL` is among
/// them. If it cannot, it logs why and returns `UCS_ERR_UNSUPPORTED`. There can be 32 handlers at a
/// time.
///
/// # Safety
/// Until the handler is removed, any thread may call `cb` with `arg`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_set_event_handler(
    events: c_int,
    priority: c_int,
    cb: ucm_event_callback_t,
    arg: *mut c_void,
) -> ucs_status_t {
    status(|| {
        let handler = unsafe { Handler::new(cb.ok_or(Error::InvalidParam)?, arg) };
        options::notice_changes();
        ucx_ucm::subscribe(events, priority, handler)
    })
}

/// Stops calling `cb` with `arg` on `events`.
///
/// Removing a handler's last event waits for its calls in progress, after which `arg` may be
/// freed. A handler must not call this.
#[unsafe(no_mangle)]
#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub extern "C" fn ucm_unset_event_handler(
    events: c_int,
    cb: ucm_event_callback_t,
    arg: *mut c_void,
) {
    let Some(callback) = cb else { return };
    // SAFETY: this handler is only compared, never subscribed.
    let handler = unsafe { Handler::new(callback, arg) };
    ucx_ucm::unsubscribe(events, handler);
}

/// Promises that the program reports `events` itself, by calls such as `ucm_vm_munmap` and
/// `ucm_mmap`.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_set_external_event(events: c_int) {
    ucx_ucm::set_external(events);
}

/// Takes back a promise made by `ucm_set_external_event`.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_unset_external_event(events: c_int) {
    ucx_ucm::unset_external(events);
}

/// Checks, by making the calls that cause them, that no handler would miss one of `events`.
///
/// Returns `UCS_ERR_UNSUPPORTED` if one would. An event without a handler passes, since nothing
/// depends on it. No hook is installed.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_test_events(events: c_int) -> ucs_status_t {
    status(|| ucx_ucm::verify(events))
}

/// Like `ucm_test_events`, for those of `events` that are external.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_test_external_events(events: c_int) -> ucs_status_t {
    status(|| ucx_ucm::verify(events & ucx_ucm::external()))
}

/// Reports `UCM_EVENT_VM_MAPPED` for a range. It never allocates or waits.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_vm_mmap(addr: *mut c_void, length: usize) {
    ucx_ucm::report_mapped(addr, length);
}

/// Reports `UCM_EVENT_VM_UNMAPPED` for a range. It never allocates or waits, so an allocator may
/// call it.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_vm_munmap(addr: *mut c_void, length: usize) {
    ucx_ucm::report_unmapped(addr, length);
}
