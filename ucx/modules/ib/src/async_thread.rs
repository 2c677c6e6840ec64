//! The async thread, which progresses workers that are not being polled.
//!
//! Neither the kernel nor the HCA answers datagrams. Without it, a peer could not tell a
//! process that computes from one that has died, and a lost datagram would stay lost meanwhile.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ucx_ucs::identity::ProcessId;

use crate::worker::Worker;

const PERIOD: Duration = Duration::from_millis(25);

pub type Shared = Arc<Mutex<Worker>>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// One serves all the workers of a process, and its thread runs while there are any.
pub struct AsyncThread {
    process: ProcessId,
    running: Mutex<Option<Running>>,
    /// A forked child has no thread, and may find these locks held, so it starts afresh.
    in_child: OnceLock<Box<AsyncThread>>,
}

struct Running {
    workers: Arc<Mutex<Vec<Shared>>>,
    thread: JoinHandle<()>,
}

impl AsyncThread {
    pub fn current() -> &'static Self {
        static FIRST: OnceLock<Box<AsyncThread>> = OnceLock::new();
        let new = || {
            Box::new(Self {
                process: ProcessId::current(),
                running: Mutex::default(),
                in_child: OnceLock::new(),
            })
        };
        let mut async_thread = FIRST.get_or_init(new);
        while !async_thread.process.is_current() {
            async_thread = async_thread.in_child.get_or_init(new);
        }
        async_thread
    }

    pub fn add(&self, worker: &Shared) -> io::Result<()> {
        let mut running = lock(&self.running);
        if let Some(running) = &*running {
            lock(&running.workers).push(Arc::clone(worker));
            return Ok(());
        }
        let workers = Arc::new(Mutex::new(vec![Arc::clone(worker)]));
        let (watched, builder) = (Arc::clone(&workers), thread::Builder::new());
        let thread =
            without_signals(|| builder.name("ucx-rdma".into()).spawn(move || run(&watched)))?;
        *running = Some(Running { workers, thread });
        Ok(())
    }

    /// The thread no longer has the worker when this returns.
    pub fn remove(&self, worker: &Shared) {
        let was_last = |running: &mut Running| {
            let mut workers = lock(&running.workers);
            workers.retain(|other| !Arc::ptr_eq(other, worker));
            workers.is_empty()
        };
        if let Some(Running { thread, .. }) = lock(&self.running).take_if(was_last) {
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
    let running = lock_if_possible(&AsyncThread::current().running);
    let workers =
        running.and_then(|running| Some(lock_if_possible(&running.as_ref()?.workers)?.clone()));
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

/// A new thread inherits its mask, and must take none of the application's signals.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the first call fills one set, and the second the other.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = spawn();
    // SAFETY: the set was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned
}
