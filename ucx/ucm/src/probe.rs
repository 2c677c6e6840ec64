//! Finding out by experiment which events the program really reports.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{io, ptr};

use ucx_ucs::Result;

use crate::Events;

static SEEN: AtomicI32 = AtomicI32::new(0);

pub fn note(event: Events) {
    SEEN.fetch_or(event, Relaxed);
}

/// Maps and unmaps a page, and returns the events that reached a handler meanwhile.
pub fn reported_events() -> Result<Events> {
    static PROBING: Mutex<()> = Mutex::new(());
    let _probing = PROBING.lock().unwrap_or_else(PoisonError::into_inner);

    SEEN.store(0, Relaxed);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // These are libc's functions and not raw system calls, because programs hook the former.
    // SAFETY: the mapping is new, and nothing else learns of it before it is gone.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        libc::munmap(page, 1);
    }
    Ok(SEEN.load(Relaxed))
}
