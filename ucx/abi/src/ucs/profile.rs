//! Profiling, which this library does not do.

use core::ffi::c_uint;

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
}

opaque! {
    /// What a `ucs_profile_context_t` is.
    struct ucs_profile_context;
}

/// A profiler.
pub type ucs_profile_context_t = ucs_profile_context;
