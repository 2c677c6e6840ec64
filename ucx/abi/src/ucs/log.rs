//! Handlers of log messages.

use core::ffi::{c_char, c_uint};

use super::{ucs_log_component_config_t, ucs_log_level_t};
use crate::va_list;

c_enum! {
    /// What becomes of a message after a handler.
    typedef enum: c_uint {
        /// Nothing more.
        UCS_LOG_FUNC_RC_STOP = 0,
        /// The handler below gets it.
        UCS_LOG_FUNC_RC_CONTINUE = 1,
    } ucs_log_func_rc_t;
}

callbacks! {
    /// Is given a message as the arguments of `vprintf`.
    fn ucs_log_func_t(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        comp_conf: *const ucs_log_component_config_t,
        message: *const c_char,
        ap: va_list,
    ) -> ucs_log_func_rc_t;
}
