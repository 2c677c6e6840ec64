//! The memory calls, each with the events that it causes.
//!
//! Each has the C function's signature and can stand in for it, inside the allocator too: none
//! allocates or waits. The ranges that will go are reported first, then the call itself, then the
//! range that has come.
//!
//! # Safety
//! Every function here has the contract of the C function of its name.
#![allow(unsafe_code, clippy::missing_safety_doc)]

use std::ffi::{c_int, c_void};
use std::ptr::without_provenance_mut;

use libc::{MAP_FAILED, off_t};
use ucx_abi::*;

use crate::handlers::{self, dispatch_around};
use crate::{report_mapped, report_unmapped, segments};

/// What carries the calls out, without events.
#[allow(missing_docs, reason = "each is the C function of its name")]
pub trait Originals {
    unsafe fn mmap(
        address: *mut c_void,
        size: usize,
        prot: c_int,
        flags: c_int,
        fd: c_int,
        offset: off_t,
    ) -> *mut c_void;
    unsafe fn munmap(address: *mut c_void, size: usize) -> c_int;
    unsafe fn mremap(
        address: *mut c_void,
        old_size: usize,
        new_size: usize,
        flags: c_int,
        new_address: *mut c_void,
    ) -> *mut c_void;
    unsafe fn madvise(addr: *mut c_void, length: usize, advice: c_int) -> c_int;
    unsafe fn shmat(shmid: c_int, shmaddr: *const c_void, shmflg: c_int) -> *mut c_void;
    unsafe fn shmdt(shmaddr: *const c_void) -> c_int;
    unsafe fn brk(addr: *mut c_void) -> c_int;
    unsafe fn sbrk(increment: isize) -> *mut c_void;
}

/// The name and the address of each function here.
pub(crate) fn table<O: Originals>() -> [(&'static str, usize); 8] {
    [
        ("mmap", mmap::<O> as *const ()),
        ("munmap", munmap::<O> as _),
        ("mremap", mremap::<O> as _),
        ("madvise", madvise::<O> as _),
        ("shmat", shmat::<O> as _),
        ("shmdt", shmdt::<O> as _),
        ("brk", brk::<O> as _),
        ("sbrk", sbrk::<O> as _),
    ]
    .map(|(name, function)| (name, function.expose_provenance()))
}

/// Passes a call through its handlers, and evaluates to its details as they leave them. The
/// original runs in the middle, unless an earlier handler has supplied a result.
macro_rules! pass {
    ($event:ident, $details:ident, $O:ident::$name:ident($($argument:ident),*), $failed:expr) => {{
        let mut details = ucm_event_t::default();
        details.$name = $details { result: $failed, $($argument),* };
        dispatch_around($event, &mut details, |details| {
            // SAFETY: this is the event's member. The caller vouches for the arguments, and a
            // handler for what it changes.
            unsafe {
                if details.$name.result == $failed {
                    details.$name.result = $O::$name($(details.$name.$argument),*);
                }
            }
        });
        // SAFETY: this is the event's member.
        unsafe { details.$name }
    }};
}

/// `mmap`. With `MAP_FIXED` it also unmaps.
pub unsafe extern "C" fn mmap<O: Originals>(
    address: *mut c_void,
    size: usize,
    prot: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    if flags & libc::MAP_FIXED != 0 {
        report_unmapped(address, size);
    }
    let call = pass!(
        UCM_EVENT_MMAP,
        ucm_event_mmap,
        O::mmap(address, size, prot, flags, fd, offset),
        MAP_FAILED
    );
    mapped(call.result, call.size)
}

/// `munmap`.
pub unsafe extern "C" fn munmap<O: Originals>(address: *mut c_void, size: usize) -> c_int {
    report_unmapped(address, size);
    pass!(
        UCM_EVENT_MUNMAP,
        ucm_event_munmap,
        O::munmap(address, size),
        -1
    )
    .result
}

/// `mremap`. The whole old range counts as unmapped, since it may move. Callers pass `new_address`
/// only with a flag that asks for it.
pub unsafe extern "C" fn mremap<O: Originals>(
    address: *mut c_void,
    old_size: usize,
    new_size: usize,
    flags: c_int,
    mut new_address: *mut c_void,
) -> *mut c_void {
    const MREMAP_DONTUNMAP: c_int = 4;
    if flags & (libc::MREMAP_FIXED | MREMAP_DONTUNMAP) == 0 {
        new_address = std::ptr::null_mut();
    }
    report_unmapped(address, old_size);
    if flags & libc::MREMAP_FIXED != 0 {
        report_unmapped(new_address, new_size);
    }
    let call = pass!(
        UCM_EVENT_MREMAP,
        ucm_event_mremap,
        O::mremap(address, old_size, new_size, flags, new_address),
        MAP_FAILED
    );
    mapped(call.result, call.new_size)
}

/// `madvise`. Advice that lets the kernel drop pages counts as unmapping them.
pub unsafe extern "C" fn madvise<O: Originals>(
    addr: *mut c_void,
    length: usize,
    advice: c_int,
) -> c_int {
    use libc::{MADV_DONTNEED, MADV_DONTNEED_LOCKED, MADV_FREE, MADV_REMOVE};
    const MADV_GUARD_INSTALL: c_int = 102;
    if let MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_FREE | MADV_REMOVE | MADV_GUARD_INSTALL =
        advice
    {
        report_unmapped(addr, length);
    }
    pass!(
        UCM_EVENT_MADVISE,
        ucm_event_madvise,
        O::madvise(addr, length, advice),
        -1
    )
    .result
}

/// `shmat`. With `SHM_REMAP` it also unmaps.
pub unsafe extern "C" fn shmat<O: Originals>(
    shmid: c_int,
    shmaddr: *const c_void,
    shmflg: c_int,
) -> *mut c_void {
    if shmflg & libc::SHM_REMAP != 0 {
        // `SHM_RND` rounds down, and otherwise the address is aligned already.
        let page = shmaddr.map_addr(|address| address & !(ucx_ucs::process::page_size() - 1));
        report_unmapped(page.cast_mut(), segments::size_of(shmid));
    }
    let call = pass!(
        UCM_EVENT_SHMAT,
        ucm_event_shmat,
        O::shmat(shmid, shmaddr, shmflg),
        MAP_FAILED
    );
    if call.result != MAP_FAILED {
        report_mapped(call.result, segments::size_of(call.shmid));
    }
    call.result
}

/// `shmdt`.
pub unsafe extern "C" fn shmdt<O: Originals>(shmaddr: *const c_void) -> c_int {
    if handlers::subscribed() & UCM_EVENT_VM_UNMAPPED != 0 {
        if let Some(size) = segments::size_at(shmaddr.addr()) {
            report_unmapped(shmaddr.cast_mut(), size);
        }
    }
    pass!(UCM_EVENT_SHMDT, ucm_event_shmdt, O::shmdt(shmaddr), -1).result
}

/// `brk`.
pub unsafe extern "C" fn brk<O: Originals>(addr: *mut c_void) -> c_int {
    // SAFETY: this only asks.
    let before = unsafe { O::sbrk(0) };
    // Null only asks, too.
    if !addr.is_null() && addr < before {
        report_unmapped(addr, before.addr() - addr.addr());
    }
    let call = pass!(UCM_EVENT_BRK, ucm_event_brk, O::brk(addr), -1);
    if call.result != -1 && call.addr > before {
        report_mapped(before, call.addr.addr() - before.addr());
    }
    call.result
}

/// `sbrk`.
pub unsafe extern "C" fn sbrk<O: Originals>(increment: isize) -> *mut c_void {
    if increment < 0 {
        // SAFETY: this only asks.
        let end = unsafe { O::sbrk(0) }.addr();
        let start = end.saturating_add_signed(increment);
        report_unmapped(without_provenance_mut(start), end - start);
    }
    let call = pass!(
        UCM_EVENT_SBRK,
        ucm_event_sbrk,
        O::sbrk(increment),
        MAP_FAILED
    );
    match usize::try_from(call.increment) {
        Ok(growth @ 1..) => mapped(call.result, growth),
        _ => call.result,
    }
}

fn mapped(result: *mut c_void, size: usize) -> *mut c_void {
    if result != MAP_FAILED {
        report_mapped(result, size);
    }
    result
}
