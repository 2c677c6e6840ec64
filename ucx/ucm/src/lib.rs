//! Memory events: telling handlers that the address space changes.
//!
//! A program may declare events external and report them itself, as Open MPI does from its own
//! hooks. Nothing is hooked until a handler asks for an event that is not external.

pub mod calls;
mod errno;
mod handlers;
mod hooks;
mod kernel;
mod probe;
mod segments;
mod watch;

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use ucx_abi::{
    UCM_EVENT_BRK, UCM_EVENT_FLAG_EXISTING_ALLOC, UCM_EVENT_FLAG_NO_INSTALL, UCM_EVENT_VM_MAPPED,
    UCM_EVENT_VM_UNMAPPED, ucm_event_t, ucm_event_type_t, ucm_event_vm,
};
use ucx_ucs::{Error, Result};

pub use handlers::{Handler, MAX_HANDLERS};
pub use hooks::choose_mode;
pub use kernel::Kernel;
pub use watch::unmap_log;

/// A set of `UCM_EVENT_*` bits.
pub type Events = ucm_event_type_t;

/// The events about host memory: one for each call, and the two about ranges.
const REPORTABLE: Events = (2 * UCM_EVENT_BRK - 1) | UCM_EVENT_VM_MAPPED | UCM_EVENT_VM_UNMAPPED;
const FLAGS: Events = UCM_EVENT_FLAG_NO_INSTALL | UCM_EVENT_FLAG_EXISTING_ALLOC;

static EXTERNAL: AtomicI32 = AtomicI32::new(0);

/// Records that the program reports these events itself.
pub fn set_external(events: Events) {
    EXTERNAL.fetch_or(events & REPORTABLE, Relaxed);
}

/// Records that the program no longer reports these events.
pub fn unset_external(events: Events) {
    EXTERNAL.fetch_and(!events, Relaxed);
    if events & UCM_EVENT_VM_UNMAPPED != 0 {
        watch::lose_external_events();
    }
}

/// The events that the program has promised to report.
pub fn external() -> Events {
    EXTERNAL.load(Relaxed)
}

/// Calls `handler` on each of `events`, before the handlers with a higher `priority`.
///
/// An event that is not external needs the hooks, unless `UCM_EVENT_FLAG_NO_INSTALL` says that the
/// caller expects none. Where they cannot be had, the error is [`Error::Unsupported`].
pub fn subscribe(events: Events, priority: i32, handler: Handler) -> Result {
    let expects_hooks = events & UCM_EVENT_FLAG_NO_INSTALL == 0;
    let events = events & !FLAGS;
    if expects_hooks && events & !external() != 0 {
        if events & !REPORTABLE != 0 {
            return Err(Error::Unsupported);
        }
        hooks::install()?;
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
    if awaited != 0 && awaited & !probe::arriving_events(awaited)? != 0 {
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
    let mut details = ucm_event_t::default();
    // Both kinds of event have this layout.
    details.vm_mapped = ucm_event_vm { address, size };
    handlers::dispatch_around(event, &mut details, |_| {});
}
