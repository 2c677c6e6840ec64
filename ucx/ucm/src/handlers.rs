//! The table of handlers.
//!
//! Events are reported from inside the allocator, where waiting can deadlock. So the table has
//! a fixed size, and a report passes over a slot that it cannot enter at once. Only a slot whose
//! handler is just arriving or leaving is ever closed.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError, RwLock};

use ucx_abi::{ucm_event_t, ucm_event_vm};
use ucx_ucs::{Error, Result};

use crate::Events;

/// How many handlers there can be at a time.
pub const MAX_HANDLERS: usize = 32;

type Callback = unsafe extern "C" fn(Events, *mut ucm_event_t, *mut c_void);

/// A C callback and its argument.
#[derive(Clone, Copy)]
pub struct Handler {
    callback: Callback,
    arg: usize,
}

impl Handler {
    /// # Safety
    /// While the handler is subscribed, any thread may call `callback` with `arg`.
    pub unsafe fn new(callback: Callback, arg: *mut c_void) -> Self {
        let arg = arg.expose_provenance();
        Self { callback, arg }
    }

    fn is(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.callback, other.callback) && self.arg == other.arg
    }
}

struct Slot {
    /// None in a free slot.
    events: AtomicI32,
    /// The priority and the handler. Reading it keeps the handler from leaving.
    entry: RwLock<Option<(i32, Handler)>>,
}

static SLOTS: [Slot; MAX_HANDLERS] = [const {
    Slot {
        events: AtomicI32::new(0),
        entry: RwLock::new(None),
    }
}; MAX_HANDLERS];

/// Held while the table changes. Reports never take it.
static CHANGING: Mutex<()> = Mutex::new(());

impl Slot {
    fn set(&self, entry: Option<(i32, Handler)>) {
        *self.entry.write().unwrap_or_else(PoisonError::into_inner) = entry;
    }

    fn holds(&self, handler: &Handler) -> bool {
        let entry = self.entry.read().unwrap_or_else(PoisonError::into_inner);
        entry.is_some_and(|(_, held)| held.is(handler))
    }
}

pub fn add(events: Events, priority: i32, handler: Handler) -> Result {
    if events == 0 {
        return Ok(());
    }
    let _changing = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
    let free = SLOTS.iter().find(|slot| slot.events.load(SeqCst) == 0);
    let slot = free.ok_or(Error::ExceedsLimit)?;
    slot.set(Some((priority, handler)));
    slot.events.store(events, SeqCst);
    Ok(())
}

pub fn remove(events: Events, handler: Handler) {
    let _changing = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
    for slot in SLOTS.iter().filter(|slot| slot.holds(&handler)) {
        if slot.events.fetch_and(!events, SeqCst) & !events == 0 {
            slot.set(None);
        }
    }
}

/// The events that have a handler.
pub fn subscribed() -> Events {
    SLOTS
        .iter()
        .fold(0, |all, slot| all | slot.events.load(SeqCst))
}

pub fn dispatch(event: Events, address: *mut c_void, size: usize) {
    let mut entered = SLOTS.each_ref().map(|slot| {
        let wanted = || slot.events.load(SeqCst) & event != 0;
        // The slot may change hands between the first look and entering it.
        wanted().then(|| slot.entry.try_read().ok().filter(|_| wanted()))?
    });
    // The stable sort would allocate.
    entered
        .sort_unstable_by_key(|entry| entry.as_ref().and_then(|e| e.map(|(priority, _)| priority)));

    let mut details = ucm_event_t::default();
    // Both kinds of event have this layout.
    details.vm_mapped = ucm_event_vm { address, size };
    for (_, handler) in entered.iter().flatten().filter_map(|entry| **entry) {
        let arg = std::ptr::with_exposed_provenance_mut(handler.arg);
        // SAFETY: promised to `Handler::new`; the guard in `entered` keeps it subscribed.
        unsafe { (handler.callback)(event, &mut details, arg) };
    }
}
