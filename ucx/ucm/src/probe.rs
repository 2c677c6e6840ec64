//! Finding out by experiment which events really arrive.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::{io, ptr};

use ucx_abi::{
    UCM_EVENT_BRK, UCM_EVENT_MADVISE, UCM_EVENT_MREMAP, UCM_EVENT_SBRK, UCM_EVENT_SHMAT,
    UCM_EVENT_SHMDT,
};
use ucx_ucs::Result;

use crate::Events;

static SEEN: AtomicI32 = AtomicI32::new(0);

pub fn note(event: Events) {
    if SEEN.load(Relaxed) & event == 0 {
        SEEN.fetch_or(event, Relaxed);
    }
}

/// Makes the calls that cause `wanted`, and returns the events that were dispatched meanwhile.
///
/// These are libc's functions and not raw system calls, because it is they that are hooked.
pub fn arriving_events(wanted: Events) -> Result<Events> {
    static PROBING: Mutex<()> = Mutex::new(());
    let _probing = PROBING.lock().unwrap();

    SEEN.store(0, Relaxed);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: each mapping is new, and nothing else learns of it before it is gone. The calls that
    // are meant to fail, and the one about the heap, change nothing.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        if wanted & UCM_EVENT_MREMAP != 0 {
            libc::mremap(page, 1, 1, 0);
        }
        if wanted & UCM_EVENT_MADVISE != 0 {
            libc::madvise(page, 1, libc::MADV_NORMAL);
        }
        if wanted & (UCM_EVENT_SHMAT | UCM_EVENT_SHMDT) != 0 {
            libc::shmat(-1, ptr::null(), 0);
            libc::shmdt(page);
        }
        libc::munmap(page, 1);
        if wanted & (UCM_EVENT_SBRK | UCM_EVENT_BRK) != 0 {
            libc::sbrk(0);
        }
    }
    // No call of `brk` is safe while another thread allocates, and the two are hooked together.
    let seen = SEEN.load(Relaxed);
    Ok(seen
        | if seen & UCM_EVENT_SBRK != 0 {
            UCM_EVENT_BRK
        } else {
            0
        })
}
