//! The async thread, which progresses workers that are not being polled.
//!
//! Neither the kernel nor the HCA answers datagrams. Without it, a peer could not tell a
//! process that computes from one that has died, and a lost datagram would stay lost meanwhile.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ucx_ucs::identity::ProcessId;
use ucx_ucs::signals::without_signals;

use crate::worker::Worker;

const PERIOD: Duration = Duration::from_millis(25);

pub type Shared = Arc<Mutex<Worker>>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// One serves all the workers of a process, and its thread runs while there are any.
#[derive(Default)]
pub struct AsyncThread {
    /// It is locked before `workers`.
    thread: Mutex<Option<JoinHandle<()>>>,
    workers: Mutex<Vec<Shared>>,
    /// A forked child has no thread, and may find these locks held, so it starts afresh.
    in_child: PerProcess,
}

type PerProcess = OnceLock<(ProcessId, Box<AsyncThread>)>;

impl AsyncThread {
    pub fn current() -> &'static Self {
        static FIRST: PerProcess = OnceLock::new();
        let mut next = &FIRST;
        loop {
            match next.get_or_init(|| (ProcessId::current(), Box::default())) {
                (process, it) if process.is_current() => return it,
                (_, it) => next = &it.in_child,
            }
        }
    }

    pub fn add(&'static self, worker: &Shared) -> io::Result<()> {
        let (mut thread, mut workers) = (lock(&self.thread), lock(&self.workers));
        if thread.is_none() {
            let builder = thread::Builder::new().name("ucx-rdma".into());
            // A new thread inherits its mask, and must take none of the application's signals.
            *thread = Some(without_signals(|| builder.spawn(|| run(&self.workers)))?);
        }
        workers.push(Arc::clone(worker));
        Ok(())
    }

    /// The thread no longer has the worker when this returns.
    pub fn remove(&self, worker: &Shared) {
        let mut thread = lock(&self.thread);
        lock(&self.workers).retain(|other| !Arc::ptr_eq(other, worker));
        if let Some(thread) = thread.take_if(|_| lock(&self.workers).is_empty()) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// The module's destructor defers the work once more, so that it follows the application's
/// `atexit` handlers and all other destructors, which may still communicate.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    type Handler = extern "C" fn(*mut c_void);
    unsafe extern "C" {
        fn __cxa_atexit(handler: Handler, argument: *mut c_void, owner: *mut c_void) -> c_int;
    }
    extern "C" fn defer() {
        // SAFETY: a module is never unloaded, so the handler stays valid.
        unsafe { __cxa_atexit(drain_at_exit, std::ptr::null_mut(), std::ptr::null_mut()) };
    }
    defer
};

/// Delivers the completed sends of workers that were not destroyed, and tells their peers.
extern "C" fn drain_at_exit(_: *mut c_void) {
    let workers = lock_if_possible(&AsyncThread::current().workers).map(|it| it.clone());
    for worker in workers.iter().flatten() {
        if let Some(mut worker) = lock_if_possible(worker) {
            worker.drain_and_disconnect();
        }
    }
}

/// Gives up after a second, since a signal handler may have called `exit` from inside the lock.
fn lock_if_possible<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    let pause = |_: &_| thread::sleep(Duration::from_millis(1));
    (0..1000).find_map(|_| mutex.try_lock().inspect_err(pause).ok())
}

fn run(workers: &Mutex<Vec<Shared>>) {
    loop {
        thread::park_timeout(PERIOD);
        let workers = lock(workers);
        if workers.is_empty() {
            return;
        }
        for mut worker in workers.iter().filter_map(|worker| worker.try_lock().ok()) {
            worker.async_progress();
        }
    }
}
