//! Contexts for asynchronous events.

use core::ffi::{c_int, c_void};

use super::ucs_event_set_types_t;

opaque! {
    /// The structure behind `ucs_async_context_t`.
    struct ucs_async_context;
}

/// A lock under which a client's handlers run. UCT workers take one, but run their callbacks in
/// progress calls.
pub type ucs_async_context_t = ucs_async_context;

callbacks! {
    /// Is given the descriptor or the timer that has events.
    fn ucs_async_event_cb_t(id: c_int, events: ucs_event_set_types_t, arg: *mut c_void);
}
