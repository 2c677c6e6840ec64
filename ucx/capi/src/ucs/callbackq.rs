//! A client's own queues, and that of a UCT worker. Any thread may change one, also from a
//! callback, while one thread dispatches it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use ucx_abi::*;
use ucx_ucs::memory::admit;
use ucx_ucs::{Error, Result};

use crate::convert::{Opaque, borrow, required, room_for_handle};
use crate::result::{quietly, status};

type Function = unsafe extern "C" fn(*mut c_void) -> c_uint;

struct Entry {
    id: c_int,
    function: Function,
    /// With its provenance exposed.
    argument: usize,
    /// The key of one that runs once.
    once: Option<usize>,
    is_removed: AtomicBool,
}

#[derive(Default)]
struct Entries {
    by_id: BTreeMap<c_int, Arc<Entry>>,
    /// The key and the id of each that runs once.
    by_key: BTreeSet<(usize, c_int)>,
    last_id: c_int,
}

/// The functions that a dispatch calls, in the order of their adding. Any thread may change them.
#[derive(Default)]
pub(crate) struct Callbacks {
    entries: Mutex<Entries>,
    has_changed: AtomicBool,
}

/// The dispatching thread's copy of those, so that it takes no lock.
#[derive(Default)]
pub(crate) struct Dispatcher(RefCell<Rc<[Arc<Entry>]>>);

impl Callbacks {
    /// What to put in the `priv` of the queue that dispatches these.
    pub(crate) fn handle(&self) -> *mut ucs_callbackq_priv {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// Fails if memory is too short for one more.
    pub(crate) fn admit(&self) -> Result {
        let count = self.entries.lock().unwrap().by_id.len();
        admit("progress functions", count, 2 * size_of::<Entry>())
    }

    /// Adds a function, which runs only `once` if that has a key. Returns its id.
    pub(crate) fn add(
        &self,
        function: Function,
        argument: *const c_void,
        once: Option<usize>,
    ) -> c_int {
        let entries = &mut *self.entries.lock().unwrap();
        let id = loop {
            entries.last_id = entries.last_id.checked_add(1).unwrap_or(0);
            if !entries.by_id.contains_key(&entries.last_id) {
                break entries.last_id;
            }
        };
        let entry = Entry {
            id,
            function,
            argument: argument.expose_provenance(),
            once,
            is_removed: AtomicBool::new(false),
        };
        entries.by_id.insert(id, Arc::new(entry));
        entries.by_key.extend(once.map(|key| (key, id)));
        self.has_changed.store(true, Release);
        id
    }

    /// Removes a function, and returns its argument. `None` if there is no such function.
    pub(crate) fn remove(&self, id: c_int) -> Option<*mut c_void> {
        let entries = &mut *self.entries.lock().unwrap();
        let entry = entries.by_id.remove(&id)?;
        entry.once.map(|key| entries.by_key.remove(&(key, id)));
        entry.is_removed.store(true, Release);
        self.has_changed.store(true, Release);
        Some(with_exposed_provenance_mut(entry.argument))
    }

    fn with_key(&self, key: usize) -> Vec<Arc<Entry>> {
        let entries = self.entries.lock().unwrap();
        let ids = entries.by_key.range((key, 0)..=(key, c_int::MAX));
        ids.map(|(_, id)| Arc::clone(&entries.by_id[id])).collect()
    }
}

impl Dispatcher {
    /// Calls each function, and returns the sum of their results.
    ///
    /// # Safety
    /// Each may be called with its argument.
    #[inline]
    pub(crate) unsafe fn run(&self, callbacks: &Callbacks) -> c_uint {
        if callbacks.has_changed.load(Acquire) {
            let entries = callbacks.entries.lock().unwrap();
            callbacks.has_changed.store(false, Relaxed);
            self.0.replace(entries.by_id.values().cloned().collect());
        }
        let (entries, mut work) = (Rc::clone(&self.0.borrow()), 0u32);
        for entry in entries.iter().filter(|it| !it.is_removed.load(Acquire)) {
            if entry.once.is_none() || callbacks.remove(entry.id).is_some() {
                let argument = with_exposed_provenance_mut(entry.argument);
                work = work.saturating_add(unsafe { (entry.function)(argument) });
            }
        }
        work
    }
}

#[derive(Default)]
struct Queue {
    callbacks: Callbacks,
    dispatcher: Dispatcher,
}

impl Opaque for ucs_callbackq_priv {
    type Target = Callbacks;
}

unsafe fn callbacks<'a>(cbq: *mut ucs_callbackq_t) -> Result<&'a Callbacks> {
    required(cbq)?;
    unsafe { borrow((*cbq).priv_) }
}

unsafe fn add(
    cbq: *mut ucs_callbackq_t,
    cb: ucs_callback_t,
    arg: *mut c_void,
    once: Option<usize>,
) -> Result<c_int> {
    let callbacks = unsafe { callbacks(cbq) }?;
    callbacks.admit()?;
    Ok(callbacks.add(cb.ok_or(Error::InvalidParam)?, arg, once))
}

/// Makes an empty queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_callbackq_init(cbq: *mut ucs_callbackq_t) -> ucs_status_t {
    unsafe extern "C" fn dispatch(queue: *mut c_void) -> c_uint {
        // SAFETY: the queue is this function's argument, and one thread at a time dispatches it.
        unsafe {
            let queue = &*queue.cast::<Queue>();
            queue.dispatcher.run(&queue.callbacks)
        }
    }
    status(|| {
        required(cbq).and(room_for_handle())?;
        let own = Box::into_raw(Box::<Queue>::default());
        let mut queue = ucs_callbackq {
            // SAFETY: the box is new.
            priv_: unsafe { (*own).callbacks.handle() },
            ..Default::default()
        };
        queue.fast_elems[0] = ucs_callbackq_elem {
            cb: Some(dispatch),
            arg: own.cast(),
        };
        unsafe { cbq.write(queue) };
        Ok(())
    })
}

/// Frees a queue's memory, without calling what is left in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_callbackq_cleanup(cbq: Option<&mut ucs_callbackq_t>) {
    let queue = cbq.map(std::mem::take).unwrap_or_default();
    let own = queue.fast_elems[0].arg.cast::<Queue>();
    if !own.is_null() {
        // SAFETY: `ucs_callbackq_init` made the box, and nothing points to it now.
        drop(unsafe { Box::from_raw(own) });
    }
}

exports! {
    fn(cbq: *mut ucs_callbackq_t, cb: ucs_callback_t, arg: *mut c_void) -> c_int;

    /// Adds a function, and returns its id, or `UCS_CALLBACKQ_ID_NULL` if memory has run out.
    ucs_callbackq_add => add(cbq, cb, arg, None).unwrap_or(UCS_CALLBACKQ_ID_NULL);
    /// The same.
    ucs_callbackq_add_safe => ucs_callbackq_add(cbq, cb, arg);
}

exports! {
    fn(cbq: *mut ucs_callbackq_t, id: c_int) -> *mut c_void;

    /// Removes a function, and returns its argument. If another thread is dispatching, the function
    /// may run once more.
    ucs_callbackq_remove =>
        callbacks(cbq).ok().and_then(|all| all.remove(id)).unwrap_or(null_mut());
    /// The same.
    ucs_callbackq_remove_safe => ucs_callbackq_remove(cbq, id);
}

/// Adds a function that the next dispatch calls once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_callbackq_add_oneshot(
    cbq: *mut ucs_callbackq_t,
    key: ucs_callbackq_key_t,
    cb: ucs_callback_t,
    arg: *mut c_void,
) {
    quietly(|| unsafe { add(cbq, cb, arg, Some(key.addr())) }.map(drop));
}

/// Removes those with `key` for which `pred` does not return 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_callbackq_remove_oneshot(
    cbq: *mut ucs_callbackq_t,
    key: ucs_callbackq_key_t,
    pred: ucs_callbackq_predicate_t,
    arg: *mut c_void,
) {
    quietly(|| unsafe {
        let (callbacks, is_unwanted) = (callbacks(cbq)?, pred.ok_or(Error::InvalidParam)?);
        for entry in callbacks.with_key(key.addr()) {
            let element = ucs_callbackq_elem {
                cb: Some(entry.function),
                arg: with_exposed_provenance_mut(entry.argument),
            };
            if is_unwanted(&element, arg) != 0 {
                callbacks.remove(entry.id);
            }
        }
        Ok(())
    });
}
