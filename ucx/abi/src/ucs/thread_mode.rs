//! Levels of thread safety.

use core::ffi::c_uint;

c_enum! {
    /// Which threads may use an object.
    typedef enum: c_uint {
        /// Only the thread that created it.
        UCS_THREAD_MODE_SINGLE = 0,
        /// Any thread, but one at a time.
        UCS_THREAD_MODE_SERIALIZED = 1,
        /// Any threads at once.
        UCS_THREAD_MODE_MULTI = 2,
        /// The number of modes.
        UCS_THREAD_MODE_LAST = 3,
    } ucs_thread_mode_t;
}
