//! The memory calls, with their events and without.

use std::ffi::{c_char, c_int, c_void};

use libc::{intptr_t, off_t};
use ucx_ucm::Kernel;
use ucx_ucm::calls::{self, Originals};

/// `mmap` with its events, whether or not it is hooked.
///
/// # Safety
/// As for `mmap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_mmap(
    addr: *mut c_void,
    length: usize,
    prot: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    unsafe { calls::mmap::<Kernel>(addr, length, prot, flags, fd, offset) }
}

/// `munmap` with its events, whether or not it is hooked.
///
/// # Safety
/// As for `munmap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_munmap(addr: *mut c_void, length: usize) -> c_int {
    unsafe { calls::munmap::<Kernel>(addr, length) }
}

/// `mremap` with its events, whether or not it is hooked.
///
/// As there, a fifth argument follows `MREMAP_FIXED`.
///
/// # Safety
/// As for `mremap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_mremap(
    old_address: *mut c_void,
    old_size: usize,
    new_size: usize,
    flags: c_int,
    variadic_new_address: *mut c_void,
) -> *mut c_void {
    unsafe { calls::mremap::<Kernel>(old_address, old_size, new_size, flags, variadic_new_address) }
}

/// `madvise` with its events, whether or not it is hooked.
///
/// # Safety
/// As for `madvise`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_madvise(addr: *mut c_void, length: usize, advice: c_int) -> c_int {
    unsafe { calls::madvise::<Kernel>(addr, length, advice) }
}

/// `shmat` with its events, whether or not it is hooked.
///
/// # Safety
/// As for `shmat`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_shmat(
    shmid: c_int,
    shmaddr: *const c_void,
    shmflg: c_int,
) -> *mut c_void {
    unsafe { calls::shmat::<Kernel>(shmid, shmaddr, shmflg) }
}

/// `shmdt` with its events, whether or not it is hooked.
///
/// # Safety
/// As for `shmdt`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_shmdt(shmaddr: *const c_void) -> c_int {
    unsafe { calls::shmdt::<Kernel>(shmaddr) }
}

/// `brk` with its events, whether or not it is hooked.
///
/// # Safety
/// As for `brk`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_brk(addr: *mut c_void) -> c_int {
    unsafe { calls::brk::<Kernel>(addr) }
}

/// `sbrk` with its events, whether or not it is hooked.
///
/// # Safety
/// As for `sbrk`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_sbrk(increment: intptr_t) -> *mut c_void {
    unsafe { calls::sbrk::<Kernel>(increment) }
}

/// `mmap`, past any hook and without events.
///
/// # Safety
/// As for `mmap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_mmap(
    addr: *mut c_void,
    length: usize,
    prot: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    unsafe { Kernel::mmap(addr, length, prot, flags, fd, offset) }
}

/// `munmap`, past any hook and without events.
///
/// # Safety
/// As for `munmap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_munmap(addr: *mut c_void, length: usize) -> c_int {
    unsafe { Kernel::munmap(addr, length) }
}

/// `mremap`, past any hook and without events.
///
/// # Safety
/// As for `mremap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_mremap(
    old_address: *mut c_void,
    old_size: usize,
    new_size: usize,
    flags: c_int,
    new_address: *mut c_void,
) -> *mut c_void {
    unsafe { Kernel::mremap(old_address, old_size, new_size, flags, new_address) }
}

/// `madvise`, past any hook and without events.
///
/// # Safety
/// As for `madvise`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_madvise(
    addr: *mut c_void,
    length: usize,
    advice: c_int,
) -> c_int {
    unsafe { Kernel::madvise(addr, length, advice) }
}

/// `shmat`, past any hook and without events.
///
/// # Safety
/// As for `shmat`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_shmat(
    shmid: c_int,
    shmaddr: *const c_void,
    shmflg: c_int,
) -> *mut c_void {
    unsafe { Kernel::shmat(shmid, shmaddr, shmflg) }
}

/// `shmdt`, past any hook and without events.
///
/// # Safety
/// As for `shmdt`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_shmdt(shmaddr: *const c_void) -> c_int {
    unsafe { Kernel::shmdt(shmaddr) }
}

/// `brk`, past any hook and without events.
///
/// # Safety
/// As for `brk`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_brk(addr: *mut c_void) -> c_int {
    unsafe { Kernel::brk(addr) }
}

/// `sbrk`, past any hook and without events.
///
/// # Safety
/// As for `sbrk`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_orig_sbrk(increment: intptr_t) -> *mut c_void {
    unsafe { Kernel::sbrk(increment) }
}

/// `dlopen`. The hooks reach a library however it is loaded, so this adds nothing.
///
/// # Safety
/// As for `dlopen`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_dlopen(filename: *const c_char, flag: c_int) -> *mut c_void {
    unsafe { libc::dlopen(filename, flag) }
}
