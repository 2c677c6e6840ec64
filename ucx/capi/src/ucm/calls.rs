//! The memory calls, with their events and without.

use std::ffi::{c_char, c_int, c_void};

use libc::{intptr_t, off_t};
use ucx_ucm::Kernel;
use ucx_ucm::calls::{self, Originals};

exports! {
    fn(addr: *mut c_void, length: usize, prot: c_int, flags: c_int, fd: c_int, offset: off_t)
        -> *mut c_void;

    /// `mmap` with its events, whether or not it is hooked.
    ucm_mmap => calls::mmap::<Kernel>(addr, length, prot, flags, fd, offset);
    /// `mmap`, past any hook and without events.
    ucm_orig_mmap => Kernel::mmap(addr, length, prot, flags, fd, offset);
}

exports! {
    fn(addr: *mut c_void, length: usize) -> c_int;

    /// `munmap` with its events, whether or not it is hooked.
    ucm_munmap => calls::munmap::<Kernel>(addr, length);
    /// `munmap`, past any hook and without events.
    ucm_orig_munmap => Kernel::munmap(addr, length);
}

exports! {
    fn(addr: *mut c_void, length: usize, advice: c_int) -> c_int;

    /// `madvise` with its events, whether or not it is hooked.
    ucm_madvise => calls::madvise::<Kernel>(addr, length, advice);
    /// `madvise`, past any hook and without events.
    ucm_orig_madvise => Kernel::madvise(addr, length, advice);
}

exports! {
    fn(shmid: c_int, shmaddr: *const c_void, shmflg: c_int) -> *mut c_void;

    /// `shmat` with its events, whether or not it is hooked.
    ucm_shmat => calls::shmat::<Kernel>(shmid, shmaddr, shmflg);
    /// `shmat`, past any hook and without events.
    ucm_orig_shmat => Kernel::shmat(shmid, shmaddr, shmflg);
}

exports! {
    fn(shmaddr: *const c_void) -> c_int;

    /// `shmdt` with its events, whether or not it is hooked.
    ucm_shmdt => calls::shmdt::<Kernel>(shmaddr);
    /// `shmdt`, past any hook and without events.
    ucm_orig_shmdt => Kernel::shmdt(shmaddr);
}

exports! {
    fn(addr: *mut c_void) -> c_int;

    /// `brk` with its events, whether or not it is hooked.
    ucm_brk => calls::brk::<Kernel>(addr);
    /// `brk`, past any hook and without events.
    ucm_orig_brk => Kernel::brk(addr);
}

exports! {
    fn(increment: intptr_t) -> *mut c_void;

    /// `sbrk` with its events, whether or not it is hooked.
    ucm_sbrk => calls::sbrk::<Kernel>(increment);
    /// `sbrk`, past any hook and without events.
    ucm_orig_sbrk => Kernel::sbrk(increment);
}

/// `mremap` with its events, whether or not it is hooked.
///
/// As there, a fifth argument follows `MREMAP_FIXED`.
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

/// `mremap`, past any hook and without events.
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

/// `dlopen`. The hooks reach a library however it is loaded, so this adds nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_dlopen(filename: *const c_char, flag: c_int) -> *mut c_void {
    unsafe { libc::dlopen(filename, flag) }
}
