//! A client's handlers, and the thread that calls them. It is not the async thread, which must
//! never run the application's code, and it starts with the first handler that needs it.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use ucx_ucs::identity::PerProcess;
use ucx_ucs::signals::without_signals;
use ucx_ucs::{Error, Result};

use crate::ucs::event_set::EventSet;
use crate::ucs::log::report;
use crate::ucs::private::AsyncContext;
use crate::ucs::sock::checked;

/// Linux gives no descriptor so high a number.
const FIRST_TIMER: c_int = 1 << 30;
/// How long to leave a context to the thread that holds it.
const PAUSE: Duration = Duration::from_micros(50);

pub(super) enum Source {
    Descriptor(c_int),
    Timer(Duration),
}

/// What a handler calls, and under which lock.
#[derive(Clone, Copy)]
pub(super) struct Callback {
    pub function: unsafe extern "C" fn(c_int, u8, *mut c_void),
    pub argument: *mut c_void,
    /// It may be null.
    pub context: *mut AsyncContext,
}

// SAFETY: the client gives both pointers for use on another thread.
unsafe impl Send for Callback {}
// SAFETY: as above.
unsafe impl Sync for Callback {}

struct Handler {
    id: c_int,
    callback: Callback,
    events: AtomicU8,
    /// The set of the thread, unless the handler is only polled.
    set: Option<Arc<EventSet>>,
    timer: Option<File>,
    calls: Mutex<Calls>,
    returned: Condvar,
}

#[derive(Default)]
struct Calls {
    is_removed: bool,
    /// The thread of each call that is under way.
    threads: Vec<usize>,
}

#[derive(Default)]
struct Table {
    by_id: BTreeMap<c_int, Arc<Handler>>,
    timers_made: c_int,
    set: Option<Arc<EventSet>>,
}

/// A forked child has no thread, and starts with no handlers.
static TABLE: PerProcess<Mutex<Table>> = PerProcess::new();

fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

fn find(id: c_int) -> Result<Arc<Handler>> {
    (TABLE.get().lock().unwrap().by_id.get(&id).cloned()).ok_or(Error::NoElem)
}

impl Handler {
    fn watch(&self, operation: c_int) -> Result {
        let fd = self.timer.as_ref().map_or(self.id, File::as_raw_fd);
        let change = |set: &Arc<EventSet>| {
            set.change(operation, fd, self.events.load(Relaxed), self.id as u64)
        };
        self.set.as_ref().map_or(Ok(()), change)
    }

    /// Calls it once its context is free, unless it is removed first.
    fn call(&self, events: u8) {
        while !self.try_call(events) {
            std::thread::sleep(PAUSE);
        }
    }

    /// False if its context is held.
    fn try_call(&self, events: u8) -> bool {
        let Callback {
            function,
            argument,
            context,
        } = self.callback;
        // The context may go as soon as the handler is removed, so both are looked at together.
        let mut calls = self.calls.lock().unwrap();
        // SAFETY: a context outlives its handlers.
        if calls.is_removed || !(context.is_null() || unsafe { AsyncContext::try_lock(context) }) {
            return calls.is_removed;
        }
        calls.threads.push(this_thread());
        drop(calls);
        // SAFETY: the client gave the function with this argument, and this thread has the lock.
        unsafe {
            function(self.id, events, argument);
            if !context.is_null() {
                AsyncContext::unlock(context);
            }
        }
        let threads = &mut self.calls.lock().unwrap().threads;
        let own = threads.iter().position(|&thread| thread == this_thread());
        own.map(|index| threads.swap_remove(index));
        self.returned.notify_all();
        true
    }
}

fn start_thread() -> Result<Arc<EventSet>> {
    let set = Arc::new(EventSet::new()?);
    let own = Arc::clone(&set);
    let serve = move || {
        // The events of handlers whose contexts are held. They must not keep others waiting.
        let mut missed = BTreeMap::<c_int, (Arc<Handler>, u8)>::new();
        loop {
            let ready = match own.wait(usize::MAX, if missed.is_empty() { -1 } else { 0 }) {
                Ok(ready) => ready,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                Err(error) => return tracing::error!("async handlers have stopped: {error}"),
            };
            for (id, events) in ready {
                let Ok(handler) = find(id as c_int) else {
                    continue;
                };
                let has_expired = |mut timer: &File| timer.read(&mut [0; 8]).is_ok();
                if handler.timer.as_ref().is_none_or(has_expired) {
                    let earlier = missed
                        .remove(&handler.id)
                        .filter(|it| Arc::ptr_eq(&it.0, &handler));
                    missed.insert(handler.id, (handler, events | earlier.map_or(0, |it| it.1)));
                }
            }
            missed.retain(|_, (handler, events)| !handler.try_call(*events));
            if !missed.is_empty() {
                std::thread::sleep(PAUSE);
            }
        }
    };
    let thread = std::thread::Builder::new().name("ucs-handlers".into());
    without_signals(|| thread.spawn(serve)).map_err(|error| {
        report!(
            error,
            "cannot start a thread for async handlers: {error}; check `ulimit -u`"
        );
        Error::Io
    })?;
    Ok(set)
}

fn start_timer(interval: Duration) -> Result<File> {
    // A time of zero would stop it.
    let interval = interval.max(Duration::from_micros(1));
    // SAFETY: the structure is all numbers, and nothing else owns the new descriptor.
    unsafe {
        let mut times: libc::itimerspec = std::mem::zeroed();
        times.it_value.tv_sec = interval.as_secs().min(i32::MAX as u64) as _;
        times.it_value.tv_nsec = interval.subsec_nanos() as _;
        times.it_interval = times.it_value;
        let fd = libc::timerfd_create(
            libc::CLOCK_MONOTONIC,
            libc::TFD_CLOEXEC | libc::TFD_NONBLOCK,
        );
        let timer = File::from_raw_fd(checked(fd, format_args!("make a timer"))?);
        let result = libc::timerfd_settime(fd, 0, &times, std::ptr::null_mut());
        checked(result, format_args!("start a timer")).map(|_| timer)
    }
}

/// Adds a handler, which the thread serves unless it `is_polled`. Returns its id.
///
/// # Safety
/// Any thread may make the callback until the handler is removed, and its context lasts as long.
pub(super) unsafe fn add(
    source: Source,
    events: u8,
    callback: Callback,
    is_polled: bool,
) -> Result<c_int> {
    let table = &mut *TABLE.get().lock().unwrap();
    let (id, timer) = match source {
        Source::Descriptor(fd) if !(0..FIRST_TIMER).contains(&fd) => {
            return Err(Error::InvalidParam);
        }
        Source::Descriptor(fd) if table.by_id.contains_key(&fd) => {
            return Err(Error::AlreadyExists);
        }
        Source::Descriptor(fd) => (fd, None),
        Source::Timer(interval) => loop {
            table.timers_made = (table.timers_made + 1) % FIRST_TIMER;
            let id = FIRST_TIMER + table.timers_made;
            if !table.by_id.contains_key(&id) {
                break (id, (!is_polled).then(|| start_timer(interval)).transpose()?);
            }
        },
    };
    if !is_polled && table.set.is_none() {
        table.set = Some(start_thread()?);
    }
    let handler = Handler {
        id,
        callback,
        events: AtomicU8::new(events),
        set: table.set.clone().filter(|_| !is_polled),
        timer,
        calls: Mutex::default(),
        returned: Condvar::new(),
    };
    handler.watch(libc::EPOLL_CTL_ADD)?;
    table.by_id.insert(id, Arc::new(handler));
    Ok(id)
}

/// Changes what a descriptor's handler waits for.
pub(super) fn modify(fd: c_int, events: u8) -> Result {
    if fd >= FIRST_TIMER {
        return Err(Error::InvalidParam);
    }
    let handler = find(fd)?;
    handler.events.store(events, Relaxed);
    handler.watch(libc::EPOLL_CTL_MOD)
}

/// Removes a handler. If it `waits`, no other thread is in its callback afterwards.
pub(super) fn remove(id: c_int, waits: bool) -> Result {
    let mut table = TABLE.get().lock().unwrap();
    let handler = table.by_id.remove(&id).ok_or(Error::NoElem)?;
    // This fails, and says so, if the client has closed the descriptor already.
    let _ = handler.watch(libc::EPOLL_CTL_DEL);
    drop(table);
    let mut calls = handler.calls.lock().unwrap();
    calls.is_removed = true;
    let is_busy = |calls: &mut Calls| waits && calls.threads.iter().any(|&it| it != this_thread());
    drop(handler.returned.wait_while(calls, is_busy));
    Ok(())
}

/// The handlers of a context, or all if that is null.
fn of_context(context: *mut AsyncContext) -> Vec<Arc<Handler>> {
    let table = TABLE.get().lock().unwrap();
    let is_chosen = |it: &&Arc<Handler>| context.is_null() || it.callback.context == context;
    table.by_id.values().filter(is_chosen).cloned().collect()
}

/// Calls each of those that waits for anything, as if that had happened.
pub(super) fn poll(context: *mut AsyncContext) {
    for handler in of_context(context) {
        match handler.events.load(Relaxed) {
            0 => {}
            events => handler.call(events),
        }
    }
}

/// Removes the handlers that a context still has as it ends.
pub(in crate::ucs) fn remove_all(context: *mut AsyncContext) {
    for Handler { id, .. } in of_context(context).iter().map(Arc::as_ref) {
        report!(
            warn,
            "an async context ends with handler {id} in it; remove that first"
        );
        let _ = remove(*id, true);
    }
}
