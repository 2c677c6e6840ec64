//! Profiling.

use core::ffi::{c_short, c_uint};

c_enum! {
    /// The bits of a profiling mode.
    enum: c_uint {
        /// Add up the time at each place.
        UCS_PROFILE_MODE_ACCUM = 0,
        /// Record each event.
        UCS_PROFILE_MODE_LOG = 1,
        /// The number of bits.
        UCS_PROFILE_MODE_LAST = 2,
    };

    /// The kinds of event.
    typedef enum: c_uint {
        /// A place was reached.
        UCS_PROFILE_TYPE_SAMPLE = 0,
        /// A scope begins.
        UCS_PROFILE_TYPE_SCOPE_BEGIN = 1,
        /// It ends, and gets its name.
        UCS_PROFILE_TYPE_SCOPE_END = 2,
        /// The request in the larger parameter starts.
        UCS_PROFILE_TYPE_REQUEST_NEW = 3,
        /// Something happens to it.
        UCS_PROFILE_TYPE_REQUEST_EVENT = 4,
        /// It ends.
        UCS_PROFILE_TYPE_REQUEST_FREE = 5,
        /// The number of kinds.
        UCS_PROFILE_TYPE_LAST = 6,
    } ucs_profile_type_t;
}

/// What a place in the code knows of its profiler.
pub type ucs_profile_loc_id_t = c_short;

opaque! {
    /// What a `ucs_profile_context_t` is.
    struct ucs_profile_context;
}

/// A profiler.
pub type ucs_profile_context_t = ucs_profile_context;
