//! Workers.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;

use ucx_abi::*;
use ucx_ucp::{Held, Lock};
use ucx_ucs::{Error, Result};

use crate::convert::{Opaque, borrow, into_handle, reclaim, required, room_for_handle};
use crate::result::{quietly, status};
use crate::ucs::callbackq::{Callbacks, Dispatcher};

/// What a worker shares with its objects: its lock, and the functions that its progress calls.
/// Any thread may change those.
pub(super) struct Queue {
    pub(super) lock: Lock,
    pub(super) callbacks: Callbacks,
}

impl Queue {
    /// Keeps other threads out of the worker's objects, if it has `UCS_THREAD_MODE_MULTI`.
    ///
    /// # Safety
    /// The worker must outlive the result. The object through which it was found need not.
    pub(super) unsafe fn enter<'a>(&self) -> Option<Held<'a>> {
        // SAFETY: the worker has a count of this queue.
        unsafe { &*std::ptr::from_ref(&self.lock) }.enter()
    }
}

#[repr(C)]
pub(crate) struct Worker {
    /// Its one function is [`dispatch`], or [`dispatch_locked`].
    head: uct_worker,
    pub(super) queue: Arc<Queue>,
    dispatcher: Dispatcher,
}

impl Opaque for uct_worker {
    type Target = Worker;
}

unsafe extern "C" fn dispatch(worker: *mut c_void) -> c_uint {
    // SAFETY: `uct_worker_create` has made the worker this function's argument.
    unsafe {
        let worker = &*worker.cast::<Worker>();
        worker.dispatcher.run(&worker.queue.callbacks)
    }
}

unsafe extern "C" fn dispatch_locked(worker: *mut c_void) -> c_uint {
    // SAFETY: as in `dispatch`.
    unsafe {
        let _held = (*worker.cast::<Worker>()).queue.enter();
        dispatch(worker)
    }
}

fn is_shared(thread_mode: ucs_thread_mode_t) -> Result<bool> {
    if thread_mode >= UCS_THREAD_MODE_LAST {
        tracing::error!("{thread_mode} is no ucs_thread_mode_t");
        return Err(Error::InvalidParam);
    }
    Ok(thread_mode == UCS_THREAD_MODE_MULTI)
}

/// Creates a worker. With `UCS_THREAD_MODE_MULTI` any thread may use it and its objects at any
/// time, and its callbacks run one at a time. `async` is not used: every callback runs inside a
/// call of the application's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_create(
    _async: *mut ucs_async_context_t,
    thread_mode: ucs_thread_mode_t,
    worker_p: *mut uct_worker_h,
) -> ucs_status_t {
    status(|| unsafe {
        ucx_ucs::log::init();
        let is_shared = required(worker_p).and(is_shared(thread_mode))?;
        room_for_handle()?;
        let worker: uct_worker_h = into_handle(Box::new(Worker {
            head: uct_worker {
                progress_q: Default::default(),
            },
            queue: Arc::new(Queue {
                lock: Lock::new(is_shared),
                callbacks: Callbacks::default(),
            }),
            dispatcher: Dispatcher::default(),
        }));
        (*worker).progress_q.priv_ = borrow(worker)?.queue.callbacks.handle();
        (*worker).progress_q.fast_elems[0] = ucs_callbackq_elem {
            cb: Some(if is_shared { dispatch_locked } else { dispatch }),
            arg: worker.cast(),
        };
        worker_p.write(worker);
        Ok(())
    })
}

/// Destroys a worker, after its interfaces and connection managers, and not from its own progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_destroy(worker: uct_worker_h) {
    quietly(|| unsafe { reclaim(worker).map(drop) });
}

/// Makes the worker's progress call `func`, unless `*id_p` is an id already and not
/// `UCS_CALLBACKQ_ID_NULL`. `flags` are bits of `ucs_callbackq_flags`. Any thread may call it.
/// If memory has run out, `*id_p` stays `UCS_CALLBACKQ_ID_NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_progress_register_safe(
    worker: uct_worker_h,
    func: ucs_callback_t,
    arg: *mut c_void,
    flags: c_uint,
    id_p: *mut uct_worker_cb_id_t,
) {
    quietly(|| unsafe {
        let (func, id) = func.zip(id_p.as_mut()).ok_or(Error::InvalidParam)?;
        if *id == UCS_CALLBACKQ_ID_NULL {
            let callbacks = &borrow(worker)?.queue.callbacks;
            callbacks.admit()?;
            let once = (flags & UCS_CALLBACKQ_FLAG_ONESHOT != 0).then_some(worker.addr());
            *id = callbacks.add(func, arg, once);
        }
        Ok(())
    });
}

/// Ends that, and sets `*id_p` to `UCS_CALLBACKQ_ID_NULL`. If another thread is in a progress call,
/// the function may run once more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_progress_unregister_safe(
    worker: uct_worker_h,
    id_p: *mut uct_worker_cb_id_t,
) {
    quietly(|| unsafe {
        required(id_p)?;
        borrow(worker)?
            .queue
            .callbacks
            .remove(id_p.replace(UCS_CALLBACKQ_ID_NULL));
        Ok(())
    });
}
