//! The memory calls made straight to the kernel, past any hook.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use libc::{MAP_FAILED, off_t, syscall};

use crate::calls::Originals;
use crate::errno;

/// The system calls themselves.
pub struct Kernel;

/// Where the C library remembers the end of the heap. Null while its own `brk` is not hooked.
static HEAP_END: AtomicPtr<*mut c_void> = AtomicPtr::new(null_mut());

impl Kernel {
    /// Stops using the C library's `brk` and `sbrk`, and keeps its record up to date instead.
    ///
    /// # Safety
    /// `curbrk` is the address of its variable `__curbrk`.
    pub(crate) unsafe fn take_over_heap(curbrk: usize) {
        HEAP_END.store(with_exposed_provenance_mut(curbrk), SeqCst);
    }
}

fn pointer(result: c_long) -> *mut c_void {
    with_exposed_provenance_mut(result as usize)
}

impl Originals for Kernel {
    unsafe fn mmap(
        address: *mut c_void,
        size: usize,
        prot: c_int,
        flags: c_int,
        fd: c_int,
        offset: off_t,
    ) -> *mut c_void {
        // SAFETY: nothing uses the pages that a fixed mapping replaces.
        unsafe { ucx_arch::syscall::mmap(address, size, prot, flags, fd, offset) }
    }

    unsafe fn munmap(address: *mut c_void, size: usize) -> c_int {
        // SAFETY: nothing uses the pages any more.
        unsafe { syscall(libc::SYS_munmap, address, size) as c_int }
    }

    unsafe fn mremap(
        address: *mut c_void,
        old_size: usize,
        new_size: usize,
        flags: c_int,
        new_address: *mut c_void,
    ) -> *mut c_void {
        let (call, flags) = (libc::SYS_mremap, c_long::from(flags));
        // SAFETY: nothing refers to the old range, or to one that the new one replaces.
        pointer(unsafe { syscall(call, address, old_size, new_size, flags, new_address) })
    }

    unsafe fn madvise(addr: *mut c_void, length: usize, advice: c_int) -> c_int {
        // SAFETY: the caller can do without any contents that the advice drops.
        unsafe { syscall(libc::SYS_madvise, addr, length, c_long::from(advice)) as c_int }
    }

    unsafe fn shmat(shmid: c_int, shmaddr: *const c_void, shmflg: c_int) -> *mut c_void {
        // SAFETY: nothing uses the pages that the segment replaces.
        unsafe { ucx_arch::syscall::shmat(shmid, shmaddr, shmflg) }
    }

    unsafe fn shmdt(shmaddr: *const c_void) -> c_int {
        // SAFETY: nothing uses the segment any more.
        unsafe { ucx_arch::syscall::shmdt(shmaddr) }
    }

    unsafe fn brk(addr: *mut c_void) -> c_int {
        let record = HEAP_END.load(SeqCst);
        // SAFETY: the record is the C library's own, and no other thread moves the heap's end.
        let end = unsafe {
            if record.is_null() {
                return libc::brk(addr);
            }
            *record = pointer(syscall(libc::SYS_brk, addr));
            *record
        };
        // The kernel refuses by answering with the old end.
        if end < addr {
            errno::set(libc::ENOMEM);
            return -1;
        }
        0
    }

    unsafe fn sbrk(increment: isize) -> *mut c_void {
        let record = HEAP_END.load(SeqCst);
        // SAFETY: the record is the C library's own, and no other thread moves the heap's end.
        unsafe {
            if record.is_null() {
                return libc::sbrk(increment);
            }
            let before = match record.read_volatile() {
                unknown if unknown.is_null() => pointer(syscall(libc::SYS_brk, 0_usize)),
                known => known,
            };
            let Some(after) = before.addr().checked_add_signed(increment) else {
                errno::set(libc::ENOMEM);
                return MAP_FAILED;
            };
            if increment != 0 && Self::brk(before.with_addr(after)) != 0 {
                return MAP_FAILED;
            }
            before
        }
    }
}
