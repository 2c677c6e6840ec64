//! The flags of `uct_worker_progress_register_safe`.

use core::ffi::c_uint;

c_enum! {
    /// How a function is run.
    enum ucs_callbackq_flags: c_uint {
        /// It usually has work. This has no effect.
        UCS_CALLBACKQ_FLAG_FAST = 1 << 0,
        /// Only once.
        UCS_CALLBACKQ_FLAG_ONESHOT = 1 << 1,
    };
}
