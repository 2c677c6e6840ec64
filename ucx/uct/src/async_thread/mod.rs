//! The async thread, which progresses a process's workers while the application is elsewhere.
//!
//! It runs while there are workers, and sleeps in `epoll`. A worker's [`Watchdog`] tells it when to
//! take that worker's [`BiasedLock`].

#![allow(unsafe_code)]

mod bias;
mod inspector;
mod lock;
mod membarrier;
mod run;
mod thread_bias;
mod watchdog;

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Once};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use ucx_ucs::identity::{PerProcess, ProcessId};

use self::inspector::Inspector;
pub use self::inspector::stats;
pub use self::lock::{BiasedLock, Denied, Guard};
pub use self::thread_bias::{ThreadBias, ThreadGuard};
use self::watchdog::Sources;
pub use self::watchdog::Watchdog;
use crate::poller::{Poller, new_timer};
use crate::sys::host;
use crate::sys::thread::{self, Thread};

/// What the thread progresses.
pub trait Client {
    /// Does a bounded amount of work, and stops early once the lock `is_wanted`.
    fn async_progress(&mut self, is_wanted: &dyn Fn() -> bool) -> Next;

    /// Describes itself, in a time that does not grow with its queues.
    fn report(&mut self) -> ucx_inspect::Worker;
}

/// When a client needs the thread again, besides when its poller has an event.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    /// After this long, or never.
    After(Option<Duration>),
    /// Soon, and then less and less often: it waits for something that no event announces.
    Retry,
}

/// The token of the descriptor that ends the thread. A worker's id is even and above it, and is the
/// token of its timer. That of its poller is one more.
const STOP: u64 = 0;
const INSPECT: u64 = 1;
const PAUSE: Duration = Duration::from_micros(20);
/// A signal handler may fork or exit while it holds a lock that the thread waits for.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Entry {
    client: NonNull<BiasedLock<dyn Client>>,
    sources: Arc<Sources>,
}

// SAFETY: the caller of `attach` vouches that the async thread may use the client.
unsafe impl Send for Entry {}

impl Entry {
    /// The caller has to keep it from being detached.
    fn lock(&self) -> &BiasedLock<dyn Client> {
        // SAFETY: the client is there until it is detached.
        unsafe { self.client.as_ref() }
    }

    /// `None` if the application is inside a call.
    fn try_report(&self) -> Option<ucx_inspect::Worker> {
        self.lock().try_look(|client| client.report())
    }
}

struct Running {
    set: Arc<OwnedFd>,
    stop: OwnedFd,
    thread: Thread,
}

#[derive(Default)]
struct State {
    /// It is locked before `entries`, and never by the thread.
    running: Mutex<Option<Running>>,
    entries: Mutex<FxHashMap<u64, Entry>>,
    last_id: AtomicU64,
    /// The id of the worker that the thread is using, or 0.
    serving: AtomicU64,
    /// How many forks and exits are under way. The thread starts no turn meanwhile.
    pauses: AtomicUsize,
}

static STATE: PerProcess<State> = PerProcess::new();

thread_local!(static IS_CURRENT: Cell<bool> = const { Cell::new(false) });

/// Whether the caller is the async thread, which must not run the application's functions.
pub fn is_current() -> bool {
    IS_CURRENT.get()
}

/// Keeps a client with the thread. Once this is dropped, the thread no longer uses it.
#[derive(Debug)]
pub struct Attached {
    id: u64,
    process: ProcessId,
}

/// Gives the thread a client, and starts it if need be. Nothing happens until the client starts the
/// watchdog. `None`, after a warning, if the thread cannot have it.
///
/// # Safety
/// `client` must stay where it is until the first result is dropped, and its `async_progress` must be
/// safe to call from another thread.
pub unsafe fn attach(
    client: NonNull<BiasedLock<dyn Client>>,
    poller: &Arc<Poller>,
) -> Option<(Attached, Watchdog)> {
    let state = STATE.get();
    let attached = Attached {
        id: state.last_id.fetch_add(2, SeqCst) + 2,
        process: ProcessId::current(),
    };
    let sources = state.add(attached.id, client, poller).inspect_err(|error| {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            let reason = match error.kind() {
                io::ErrorKind::WouldBlock => format!("{error}; check `ulimit -u` and `ulimit -v`"),
                _ => host::explain(error),
            };
            tracing::warn!(
                "no async thread ({reason}), so operations move only inside progress calls; UCX_ASYNC_PROGRESS=n chooses that"
            );
        });
    });
    Some((attached, Watchdog::new(sources.ok()?)))
}

impl State {
    fn add(
        &'static self,
        id: u64,
        client: NonNull<BiasedLock<dyn Client>>,
        poller: &Arc<Poller>,
    ) -> io::Result<Arc<Sources>> {
        let mut running = self.running.lock().unwrap();
        let set = match &mut *running {
            Some(running) => Arc::clone(&running.set),
            none => Arc::clone(&none.insert(self.start()?).set),
        };
        let (timer, poller_token) = (new_timer()?, id + 1);
        epoll::add(&set, &timer, EventData::new_u64(id), EventFlags::IN)?;
        epoll::add(
            &set,
            poller,
            EventData::new_u64(poller_token),
            EventFlags::empty(),
        )?;
        let sources = Arc::new(Sources {
            set,
            timer,
            poller: Arc::clone(poller),
            poller_token,
        });
        let entry = Entry {
            client,
            sources: Arc::clone(&sources),
        };
        self.entries.lock().unwrap().insert(id, entry);
        Ok(sources)
    }

    fn start(&'static self) -> io::Result<Running> {
        static HANDLERS: Once = Once::new();
        // SAFETY: the C library drops both kinds of handler when it unloads this code.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(unpause), None);
            libc::atexit(at_exit);
        });
        let set = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        epoll::add(&set, &stop, EventData::new_u64(STOP), EventFlags::IN)?;
        if thread::is_only_thread() {
            membarrier::register();
        }
        let (its_set, inspector) = (Arc::clone(&set), Inspector::open(&set));
        let thread = Thread::spawn(c"ucx-async", move || {
            IS_CURRENT.set(true);
            thread::preempt_when_woken();
            membarrier::register();
            run::until_stopped(self, &its_set, inspector);
        })?;
        Ok(Running { set, stop, thread })
    }

    /// Lends an entry, which cannot be detached meanwhile.
    fn serve<T>(&self, id: u64, work: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.between_forks(id, || {
            let entry = self.entries.lock().unwrap().get(&id).cloned();
            entry.map(|entry| work(&entry))
        })
    }

    /// Forks and exits wait for `work`, so that they find none of its locks held.
    fn between_forks<T>(&self, id: u64, work: impl FnOnce() -> T) -> T {
        self.serving.store(id, SeqCst);
        while self.pauses.load(SeqCst) > 0 {
            self.serving.store(0, SeqCst);
            sleep(PAUSE);
            self.serving.store(id, SeqCst);
        }
        let result = work();
        self.serving.store(0, SeqCst);
        result
    }
}

impl Running {
    fn stop(self) {
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        self.thread.join();
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // A forked child has no such thread, and the epoll set is still its parent's.
        if !self.process.is_current() {
            return;
        }
        let state = STATE.get();
        let mut running = state.running.lock().unwrap();
        let entry = state.entries.lock().unwrap().remove(&self.id);
        if let Some(it) = entry.map(|entry| entry.sources) {
            let _ = (
                epoll::delete(&it.set, &it.timer),
                epoll::delete(&it.set, &it.poller),
            );
        }
        while state.serving.load(SeqCst) == self.id {
            sleep(PAUSE);
        }
        if let Some(running) = running.take_if(|_| state.entries.lock().unwrap().is_empty()) {
            running.stop();
        }
    }
}

/// Returns whether the thread is outside all workers. It starts no turn until `pauses` is lowered.
fn pause(state: &State) -> bool {
    state.pauses.fetch_add(1, SeqCst);
    let start = Instant::now();
    while state.serving.load(SeqCst) != 0 {
        if is_current() || start.elapsed() > PATIENCE {
            return false;
        }
        sleep(PAUSE);
    }
    true
}

/// The child must find no worker half changed, and no lock held by a thread that it lacks.
extern "C" fn before_fork() {
    STATE.existing().map(pause);
}

extern "C" fn unpause() {
    // The state may have been made since `before_fork`.
    let lower = |state: &State| (state.pauses).fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1));
    STATE.existing().map(lower);
}

/// Destructors are about to free the application's buffers, and `dlclose` to unmap this code.
extern "C" fn at_exit() {
    let Some(state) = STATE.existing() else {
        return;
    };
    let (true, Ok(mut running), Ok(mut entries)) = (
        pause(state),
        state.running.try_lock(),
        state.entries.try_lock(),
    ) else {
        return;
    };
    if stats::are_wanted() {
        stats::write(entries.values().filter_map(Entry::try_report).collect());
    }
    for (_, entry) in entries.drain() {
        entry.sources.poller.share_with_async_thread(false);
    }
    drop(entries);
    unpause();
    running.take().into_iter().for_each(Running::stop);
}
