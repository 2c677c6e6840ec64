//! `UCX_STATS_DEST`: reports as text, and the signal that asks for one.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use rustix::event::{EventfdFlags, eventfd};
use ucx_inspect::{Report, Worker, tree};
use ucx_ucs::fork::WithheldFd;
use ucx_ucs::{diagnostics, log, process};

/// Whether the settings ask for statistics.
pub fn are_wanted() -> bool {
    diagnostics::inspection().stats.is_some()
}

pub(super) fn report_of(workers: Vec<Worker>, busy_workers: usize) -> Report {
    Report {
        log_level: log::level().name().to_owned(),
        workers,
        busy_workers,
    }
}

/// Writes the statistics of these workers, if there are any.
pub fn write(workers: Vec<Worker>) {
    let Some((to, _)) = diagnostics::inspection()
        .stats
        .as_ref()
        .filter(|_| !workers.is_empty())
    else {
        return;
    };
    let time = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64();
    let heading = format!(
        "{}:{} at {time:.3}",
        process::host_name(),
        std::process::id()
    );
    if let Err(error) = to.append(&tree::indented(&heading, &report_of(workers, 0))) {
        tracing::warn!("cannot write statistics to {to:?}: {error}; check UCX_STATS_DEST");
    }
}

static SIGNALLED: AtomicI32 = AtomicI32::new(-1);

/// A descriptor that a signal makes readable. The signal's earlier action returns when it is dropped.
pub(super) struct Trigger {
    fd: WithheldFd,
    signal: c_int,
    previous: libc::sigaction,
}

extern "C" fn on_signal(_: c_int) {
    let one = 1u64;
    // SAFETY: `errno` is this thread's, and the write reads one word. With no descriptor it fails.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(SIGNALLED.load(SeqCst), (&raw const one).cast(), 8);
        *libc::__errno_location() = errno;
    }
}

impl Trigger {
    pub(super) fn new(signal: c_int) -> io::Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        SIGNALLED.store(fd.as_raw_fd(), SeqCst);
        // SAFETY: all zeros is a valid action, and the handler makes one system call.
        let previous = unsafe {
            let [mut action, mut previous]: [libc::sigaction; 2] = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (on_signal as *const () as usize, libc::SA_RESTART);
            libc::sigaction(signal, &action, &mut previous);
            previous
        };
        Ok(Self {
            fd: fd.into(),
            signal,
            previous,
        })
    }

    pub(super) fn has_fired(&self) -> bool {
        rustix::io::read(&self.fd, &mut [0; 8]).is_ok()
    }
}

impl AsFd for Trigger {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        // SAFETY: that action was in force before.
        unsafe { libc::sigaction(self.signal, &self.previous, std::ptr::null_mut()) };
        SIGNALLED.store(-1, SeqCst);
    }
}
