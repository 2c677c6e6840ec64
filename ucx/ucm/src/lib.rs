//! Memory events: telling handlers that the address space changes.
//!
//! No call is intercepted. The only events are those that the program declares external and
//! then reports itself, as Open MPI does from its own hooks.

mod handlers;
mod probe;

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use ucx_abi::{
    UCM_EVENT_FLAG_EXISTING_ALLOC, UCM_EVENT_FLAG_NO_INSTALL, UCM_EVENT_VM_MAPPED,
    UCM_EVENT_VM_UNMAPPED, ucm_event_type_t,
};
use ucx_ucs::{Error, Result};

pub use handlers::{Handler, MAX_HANDLERS};

/// A set of `UCM_EVENT_*` bits.
pub type Events = ucm_event_type_t;

/// The events that a program has a way to report.
const REPORTABLE: Events = UCM_EVENT_VM_MAPPED | UCM_EVENT_VM_UNMAPPED;
const FLAGS: Events = UCM_EVENT_FLAG_NO_INSTALL | UCM_EVENT_FLAG_EXISTING_ALLOC;

static EXTERNAL: AtomicI32 = AtomicI32::new(0);

/// Records that the program reports these events itself.
pub fn set_external(events: Events) {
    EXTERNAL.fetch_or(events & REPORTABLE, Relaxed);
}

/// Records that the program no longer reports these events.
pub fn unset_external(events: Events) {
    EXTERNAL.fetch_and(!events, Relaxed);
}

/// The events that the program has promised to report.
pub fn external() -> Events {
    EXTERNAL.load(Relaxed)
}

/// Calls `handler` on each of `events`, before the handlers with a higher `priority`.
///
/// An event that is not external would need a hook, and is [`Error::Unsupported`], unless
/// `UCM_EVENT_FLAG_NO_INSTALL` says that the caller expects none.
pub fn subscribe(events: Events, priority: i32, handler: Handler) -> Result {
    let expects_hooks = events & UCM_EVENT_FLAG_NO_INSTALL == 0;
    let events = events & !FLAGS;
    if expects_hooks && events & !external() != 0 {
        return Err(Error::Unsupported);
    }
    handlers::add(events, priority, handler)
}

/// Stops calling `handler` on `events`. If it has no others, this waits for calls in progress,
/// so a handler must not call it.
pub fn unsubscribe(events: Events, handler: Handler) {
    handlers::remove(events, handler);
}

/// Checks that no handler would miss one of `events`.
///
/// Callers ask this to learn whether cached registrations can go stale. An event that has no
/// handler passes: nothing depends on it, and [`subscribe`] refuses what it cannot deliver.
pub fn verify(events: Events) -> Result {
    let awaited = events & handlers::subscribed();
    if awaited != 0 && awaited & !probe::reported_events()? != 0 {
        return Err(Error::Unsupported);
    }
    Ok(())
}

/// Tells the handlers that a range was mapped. It never allocates or waits.
pub fn report_mapped(address: *mut c_void, size: usize) {
    report(UCM_EVENT_VM_MAPPED, address, size);
}

/// Tells the handlers that a range is about to be unmapped. It never allocates or waits.
pub fn report_unmapped(address: *mut c_void, size: usize) {
    report(UCM_EVENT_VM_UNMAPPED, address, size);
}

fn report(event: Events, address: *mut c_void, size: usize) {
    if handlers::subscribed() & event != 0 {
        probe::note(event);
        handlers::dispatch(event, address, size);
    }
}
