//! The table of handlers.
//!
//! Events are reported from inside the allocator, where waiting can deadlock. So the table has
//! a fixed size, and a report passes over a slot that it cannot enter at once. Only a slot whose
//! handler is just arriving or leaving is ever closed.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};

use ucx_abi::ucm_event_t;
use ucx_ucs::{Error, Result};

use crate::{Events, errno, probe};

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

/// The events of all slots together.
static SUBSCRIBED: AtomicI32 = AtomicI32::new(0);

/// Held while the table changes. Reports never take it.
static CHANGING: Mutex<()> = Mutex::new(());

impl Slot {
    fn set(&self, entry: Option<(i32, Handler)>) {
        *self.entry.write().unwrap() = entry;
    }

    fn holds(&self, handler: &Handler) -> bool {
        let entry = self.entry.read().unwrap();
        entry.is_some_and(|(_, held)| held.is(handler))
    }
}

pub fn add(events: Events, priority: i32, handler: Handler) -> Result {
    if events == 0 {
        return Ok(());
    }
    let _changing = CHANGING.lock().unwrap();
    let free = SLOTS.iter().find(|slot| slot.events.load(SeqCst) == 0);
    let slot = free.ok_or(Error::ExceedsLimit)?;
    slot.set(Some((priority, handler)));
    slot.events.store(events, SeqCst);
    SUBSCRIBED.fetch_or(events, SeqCst);
    Ok(())
}

pub fn remove(events: Events, handler: Handler) {
    let _changing = CHANGING.lock().unwrap();
    for slot in SLOTS.iter().filter(|slot| slot.holds(&handler)) {
        if slot.events.fetch_and(!events, SeqCst) & !events == 0 {
            slot.set(None);
        }
    }
    let remaining = SLOTS.iter().map(|slot| slot.events.load(SeqCst));
    SUBSCRIBED.store(remaining.fold(0, |all, events| all | events), SeqCst);
}

/// The events that have a handler.
pub fn subscribed() -> Events {
    SUBSCRIBED.load(SeqCst)
}

/// Calls the handlers of `event`, and `original` after those whose priority is negative.
pub fn dispatch_around(
    event: Events,
    details: &mut ucm_event_t,
    original: impl FnOnce(&mut ucm_event_t),
) {
    probe::note(event);
    if subscribed() & event == 0 {
        return original(details);
    }
    let entered = SLOTS.each_ref().map(|slot| {
        let wanted = || slot.events.load(SeqCst) & event != 0;
        // The slot may change hands between the first look and entering it.
        wanted().then(|| slot.entry.try_read().ok().filter(|_| wanted()))?
    });
    let mut handlers = entered.each_ref().map(|entry| *entry.as_deref()?);
    // The stable sort would allocate.
    handlers.sort_unstable_by_key(|entry| entry.map(|(priority, _)| priority));
    let late = handlers.partition_point(|entry| entry.is_none_or(|(priority, _)| priority < 0));

    let call = |handlers: &[Option<(i32, Handler)>], details: &mut ucm_event_t| {
        for (_, handler) in handlers.iter().flatten() {
            let arg = std::ptr::with_exposed_provenance_mut(handler.arg);
            // SAFETY: promised to `Handler::new`; the guard in `entered` keeps it subscribed.
            errno::preserved(|| unsafe { (handler.callback)(event, details, arg) });
        }
    };
    call(&handlers[..late], details);
    original(details);
    call(&handlers[late..], details);
}
