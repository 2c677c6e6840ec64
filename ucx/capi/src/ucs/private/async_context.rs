//! Asynchronous contexts in storage of the caller's.

use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};

use ucx_abi::{
    UCS_ASYNC_MODE_LAST, UCS_ASYNC_MODE_THREAD_MUTEX, UCS_ASYNC_MODE_THREAD_SPINLOCK,
    ucs_async_context_t, ucs_async_mode_t, ucs_recursive_spinlock_t, ucs_status_t,
};
use ucx_ucs::Error;

use crate::convert::required;
use crate::result::status;

/// What a recursive spin lock has as its owner while it is free.
const NO_THREAD: libc::pthread_t = usize::MAX as libc::pthread_t;

/// A context is a lock against its handlers. Upstream's inline functions take it too, so it is where
/// they expect it.
#[repr(C)]
pub(crate) struct AsyncContext {
    lock: Lock,
    pub(in crate::ucs) mode: ucs_async_mode_t,
    /// The queue of missed events, which stays empty, and the time of the last.
    missed: [u64; 4],
}

#[repr(C)]
union Lock {
    spin: ManuallyDrop<ucs_recursive_spinlock_t>,
    mutex: libc::pthread_mutex_t,
    /// In the other modes, counts that start from zero.
    depth: c_int,
}

/// Makes a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_init(
    context: *mut ucs_async_context_t,
    mode: ucs_async_mode_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(context)?;
        if mode >= UCS_ASYNC_MODE_LAST {
            return Err(Error::InvalidParam);
        }
        let context = context.cast::<AsyncContext>();
        context.write_bytes(0, 1);
        (*context).mode = mode;
        if mode == UCS_ASYNC_MODE_THREAD_SPINLOCK {
            let spin = context.cast::<ucs_recursive_spinlock_t>();
            (*spin).owner = NO_THREAD;
            libc::pthread_spin_init(&raw mut (*spin).super_.lock, libc::PTHREAD_PROCESS_PRIVATE);
        } else if mode == UCS_ASYNC_MODE_THREAD_MUTEX {
            let mut kind = MaybeUninit::uninit();
            libc::pthread_mutexattr_init(kind.as_mut_ptr());
            libc::pthread_mutexattr_settype(kind.as_mut_ptr(), libc::PTHREAD_MUTEX_RECURSIVE);
            libc::pthread_mutex_init(context.cast(), kind.as_ptr());
            libc::pthread_mutexattr_destroy(kind.as_mut_ptr());
        }
        Ok(())
    })
}

/// Ends a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_cleanup(context: *mut ucs_async_context_t) {
    crate::ucs::async_fwd::handlers::remove_all(context.cast());
    // A handler that has removed itself may not have let go of the lock yet.
    unsafe {
        while !AsyncContext::try_lock(context.cast()) {
            std::thread::yield_now();
        }
        AsyncContext::unlock(context.cast());
    }
    // SAFETY: the context is initialised, and its mode says which lock is at its start.
    unsafe {
        match (*context.cast::<AsyncContext>()).mode {
            UCS_ASYNC_MODE_THREAD_SPINLOCK => crate::ucs_recursive_spinlock_destroy(context.cast()),
            UCS_ASYNC_MODE_THREAD_MUTEX => _ = libc::pthread_mutex_destroy(context.cast()),
            _ => {}
        }
    }
}

impl AsyncContext {
    /// Takes the lock unless another thread has it.
    ///
    /// # Safety
    /// The context must be initialised.
    pub(in crate::ucs) unsafe fn try_lock(context: *mut Self) -> bool {
        let spin = context.cast::<ucs_recursive_spinlock_t>();
        // SAFETY: the mode says which lock is at the start, and only its holder changes the count.
        unsafe {
            match (*context).mode {
                UCS_ASYNC_MODE_THREAD_MUTEX => libc::pthread_mutex_trylock(context.cast()) == 0,
                UCS_ASYNC_MODE_THREAD_SPINLOCK => {
                    let is_ours = crate::ucs_recursive_spinlock_is_held(spin) != 0
                        || libc::pthread_spin_trylock(&raw mut (*spin).super_.lock) == 0;
                    if is_ours {
                        (&raw mut (*spin).owner).write_volatile(libc::pthread_self());
                        (*spin).count += 1;
                    }
                    is_ours
                }
                _ => true,
            }
        }
    }

    /// Undoes that.
    ///
    /// # Safety
    /// The calling thread must have the lock.
    pub(in crate::ucs) unsafe fn unlock(context: *mut Self) {
        let spin = context.cast::<ucs_recursive_spinlock_t>();
        // SAFETY: as in `try_lock`.
        unsafe {
            match (*context).mode {
                UCS_ASYNC_MODE_THREAD_MUTEX => _ = libc::pthread_mutex_unlock(context.cast()),
                UCS_ASYNC_MODE_THREAD_SPINLOCK => {
                    (*spin).count -= 1;
                    if (*spin).count == 0 {
                        (&raw mut (*spin).owner).write_volatile(NO_THREAD);
                        libc::pthread_spin_unlock(&raw mut (*spin).super_.lock);
                    }
                }
                _ => {}
            }
        }
    }
}
