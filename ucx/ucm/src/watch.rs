//! Feeding registration caches, which cannot ask this crate for anything themselves.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ucx_abi::{UCM_EVENT_VM_UNMAPPED, ucm_event_t};
use ucx_ucs::rcache::UnmapLog;

use crate::{Events, Handler, external, handlers, hooks, verify};

static LOG: UnmapLog = UnmapLog::new();
static RELIES_ON_PROGRAM: AtomicBool = AtomicBool::new(false);

/// The log of this process's unmappings, for a [`Cache`](ucx_ucs::rcache::Cache).
///
/// It is fed by external events where the program really reports them, and otherwise by hooks,
/// which this installs. With neither it is marked incomplete, and caches keep nothing.
pub fn unmap_log() -> &'static UnmapLog {
    if !LOG.is_complete() && subscribe_once() {
        let arrives = || verify(UCM_EVENT_VM_UNMAPPED).is_ok();
        let is_reported = external() & UCM_EVENT_VM_UNMAPPED != 0 && arrives();
        RELIES_ON_PROGRAM.store(is_reported, SeqCst);
        LOG.set_complete(is_reported || hooks::install().is_ok() && arrives());
    }
    &LOG
}

/// The program has stopped reporting unmappings.
pub fn lose_external_events() {
    if RELIES_ON_PROGRAM.swap(false, SeqCst) {
        LOG.set_complete(false);
    }
}

fn subscribe_once() -> bool {
    unsafe extern "C" fn record(_: Events, event: *mut ucm_event_t, _: *mut c_void) {
        // SAFETY: the event is valid during the call, and is about a range.
        let range = unsafe { (*event).vm_unmapped };
        LOG.record(range.address.addr(), range.size);
    }
    static IS_SUBSCRIBED: Mutex<bool> = Mutex::new(false);
    let mut is_subscribed = IS_SUBSCRIBED.lock().unwrap();
    // SAFETY: any thread may call `record`, which ignores its argument.
    let handler = unsafe { Handler::new(record, std::ptr::null_mut()) };
    // It goes first, before another handler can change the range.
    *is_subscribed =
        *is_subscribed || handlers::add(UCM_EVENT_VM_UNMAPPED, i32::MIN, handler).is_ok();
    *is_subscribed
}
