//! Waiting for any of several descriptors.

use core::ffi::{c_uint, c_void};

opaque! {
    /// What a `ucs_sys_event_set_t` is.
    struct ucs_sys_event_set;
}

/// A set of descriptors.
pub type ucs_sys_event_set_t = ucs_sys_event_set;

/// A set of `ucs_event_set_type_t`.
pub type ucs_event_set_types_t = u8;

c_enum! {
    /// What to wait for, or what has happened.
    typedef enum: c_uint {
        /// It can be read.
        UCS_EVENT_SET_EVREAD = 1 << 0,
        /// It can be written.
        UCS_EVENT_SET_EVWRITE = 1 << 1,
        /// It has an error.
        UCS_EVENT_SET_EVERR = 1 << 2,
        /// Report each change once, and not the state for as long as it lasts.
        UCS_EVENT_SET_EDGE_TRIGGERED = 1 << 3,
    } ucs_event_set_type_t;
}

callbacks! {
    /// Is given the data of a descriptor, and its events.
    fn ucs_event_set_handler_t(
        callback_data: *mut c_void,
        events: ucs_event_set_types_t,
        arg: *mut c_void,
    );
}
