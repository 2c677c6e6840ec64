//! Destroying spin locks, and asking about them.

use std::ffi::c_int;

use ucx_abi::{ucs_recursive_spinlock_t, ucs_spinlock_t};

use super::log::report;

/// Destroys a lock that nobody holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spinlock_destroy(lock: *mut ucs_spinlock_t) {
    unsafe { libc::pthread_spin_destroy(&raw mut (*lock).lock) };
}

/// The same for a recursive one. It warns if the lock is held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spinlock_destroy(lock: *mut ucs_recursive_spinlock_t) {
    unsafe {
        if (*lock).count != 0 {
            report!(
                warn,
                "the spin lock at {lock:p} is destroyed while it is held"
            );
        }
        ucs_spinlock_destroy(&raw mut (*lock).super_);
    }
}

/// Whether any thread holds a lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spinlock_is_held(lock: *mut ucs_spinlock_t) -> c_int {
    unsafe {
        let lock = &raw mut (*lock).lock;
        (libc::pthread_spin_trylock(lock) != 0 || libc::pthread_spin_unlock(lock) != 0).into()
    }
}

/// Whether the calling thread holds a recursive one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spinlock_is_held(
    lock: *const ucs_recursive_spinlock_t,
) -> c_int {
    // SAFETY: the owner is one aligned word, which has this thread's id only by this thread's writing.
    unsafe { ((&raw const (*lock).owner).read_volatile() == libc::pthread_self()).into() }
}
