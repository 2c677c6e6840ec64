//! The thread that stands in for workers that are not being polled.
//!
//! Datagrams have no kernel or adapter to answer for them. Without it, a peer could not tell a
//! process that computes from one that has died, and a lost datagram would stay lost meanwhile.

#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::worker::Worker;

const PERIOD: Duration = Duration::from_millis(25);

pub type Shared = Arc<Mutex<Worker>>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// One serves all the workers of a domain, and its thread runs while there are any.
#[derive(Default)]
pub struct Deputy(Mutex<Option<Shift>>);

struct Shift {
    workers: Arc<Mutex<Vec<Shared>>>,
    thread: JoinHandle<()>,
}

impl Deputy {
    pub fn add(&self, worker: &Shared) -> io::Result<()> {
        let mut shift = lock(&self.0);
        if let Some(shift) = &*shift {
            lock(&shift.workers).push(Arc::clone(worker));
            return Ok(());
        }
        let workers = Arc::new(Mutex::new(vec![Arc::clone(worker)]));
        let (watched, builder) = (Arc::clone(&workers), thread::Builder::new());
        let thread = without_signals(|| {
            builder
                .name("ucx-rdma".into())
                .spawn(move || serve(&watched))
        })?;
        *shift = Some(Shift { workers, thread });
        Ok(())
    }

    /// The thread no longer has the worker when this returns.
    pub fn remove(&self, worker: &Shared) {
        let was_last = |shift: &mut Shift| {
            let mut workers = lock(&shift.workers);
            workers.retain(|other| !Arc::ptr_eq(other, worker));
            workers.is_empty()
        };
        if let Some(Shift { thread, .. }) = lock(&self.0).take_if(was_last) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn serve(workers: &Mutex<Vec<Shared>>) {
    loop {
        thread::park_timeout(PERIOD);
        let workers = lock(workers);
        if workers.is_empty() {
            return;
        }
        for mut worker in workers.iter().filter_map(|worker| worker.try_lock().ok()) {
            worker.stand_in();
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
