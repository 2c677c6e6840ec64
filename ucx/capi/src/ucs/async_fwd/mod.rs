//! Contexts, and the handlers of descriptors and timers. The handlers of one context never run at
//! the same time.

pub(super) mod handlers;

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use ucx_abi::*;
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};

use self::handlers::{Callback, Source};
use super::log::report;
use super::private::{
    AsyncContext, ucs_async_context_cleanup, ucs_async_context_init, ucs_get_cpu_clocks_per_sec,
};
use crate::convert::{required, store};
use crate::result::status;

/// Makes a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_create(
    mode: ucs_async_mode_t,
    async_p: *mut *mut ucs_async_context_t,
) -> ucs_status_t {
    // SAFETY: the box is a place for a context, and the caller gives one for the result.
    status(|| unsafe {
        required(async_p)?;
        let mut context = Box::<AsyncContext>::new_uninit();
        result_of(ucs_async_context_init(context.as_mut_ptr().cast(), mode))?;
        async_p.write(Box::into_raw(context).cast());
        Ok(())
    })
}

/// Ends and frees a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_destroy(context: *mut ucs_async_context_t) {
    if !context.is_null() {
        unsafe {
            ucs_async_context_cleanup(context);
            drop(Box::from_raw(context.cast::<MaybeUninit<AsyncContext>>()));
        }
    }
}

unsafe fn add_handler(
    mode: ucs_async_mode_t,
    source: Source,
    events: ucs_event_set_types_t,
    (function, argument): (ucs_async_event_cb_t, *mut c_void),
    context: *mut ucs_async_context_t,
) -> Result<c_int> {
    let context = context.cast::<AsyncContext>();
    if mode >= UCS_ASYNC_MODE_LAST || !context.is_null() && unsafe { (*context).mode } != mode {
        report!(
            error,
            "an async handler needs the mode of its context, not {mode}"
        );
        return Err(Error::InvalidParam);
    }
    if mode == UCS_ASYNC_MODE_SIGNAL {
        report!(
            error,
            "ucx-rs runs no async handler from a signal; use UCS_ASYNC_MODE_THREAD"
        );
        return Err(Error::Unsupported);
    }
    let function = function.ok_or(Error::InvalidParam)?;
    let callback = Callback {
        function,
        argument,
        context,
    };
    unsafe { handlers::add(source, events, callback, mode == UCS_ASYNC_MODE_POLL) }
}

/// Has `cb` called while a descriptor has any of `events`: by a thread, or with
/// `UCS_ASYNC_MODE_POLL` only by `ucs_async_poll`. A descriptor can have one handler. `context` may
/// be null. `UCS_ASYNC_MODE_SIGNAL` gets `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_set_event_handler(
    mode: ucs_async_mode_t,
    event_fd: c_int,
    events: ucs_event_set_types_t,
    cb: ucs_async_event_cb_t,
    arg: *mut c_void,
    context: *mut ucs_async_context_t,
) -> ucs_status_t {
    let source = Source::Descriptor(event_fd);
    status(|| unsafe { add_handler(mode, source, events, (cb, arg), context) }.map(drop))
}

/// The same at each `interval`. Gets the id by which to remove it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_add_timer(
    mode: ucs_async_mode_t,
    interval: ucs_time_t,
    cb: ucs_async_event_cb_t,
    arg: *mut c_void,
    context: *mut ucs_async_context_t,
    timer_id_p: *mut c_int,
) -> ucs_status_t {
    let seconds = interval as f64 / ucs_get_cpu_clocks_per_sec();
    let source = Source::Timer(Duration::from_secs_f64(seconds));
    let events = UCS_EVENT_SET_EVREAD as ucs_event_set_types_t;
    status(|| unsafe {
        add_handler(mode, source, events, (cb, arg), context).map(|id| store(timer_id_p, id))
    })
}

/// Removes the handler of a descriptor or a timer. With `sync` it waits until no other thread is in
/// the callback. A callback may remove itself.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_async_remove_handler(id: c_int, sync: c_int) -> ucs_status_t {
    status(|| handlers::remove(id, sync != 0))
}

/// Changes the events of a descriptor's handler.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_async_modify_handler(
    fd: c_int,
    events: ucs_event_set_types_t,
) -> ucs_status_t {
    status(|| handlers::modify(fd, events))
}

exports! {
    fn(context: *mut ucs_async_context_t);

    /// Calls each handler of a context, or all if that is null, whether or not it has an event.
    ucs_async_poll => handlers::poll(context.cast());
    /// Has nothing to do: an event waits until its context is free, so none is missed.
    __ucs_async_poll_missed => ();
}
