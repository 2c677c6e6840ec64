//! The types of settings, and socket addresses.

use core::ffi::{c_char, c_uint};

use libc::{sockaddr, socklen_t};

c_enum! {
    /// How much to log. Each level includes those before it.
    typedef enum: c_uint {
        /// Failures that end the process.
        UCS_LOG_LEVEL_FATAL = 0,
        /// Failures that are returned to the caller.
        UCS_LOG_LEVEL_ERROR = 1,
        /// Probable mistakes.
        UCS_LOG_LEVEL_WARN = 2,
        /// Fallbacks and failures that were handled.
        UCS_LOG_LEVEL_DIAG = 3,
        /// The main decisions.
        UCS_LOG_LEVEL_INFO = 4,
        /// The creation and destruction of objects.
        UCS_LOG_LEVEL_DEBUG = 5,
        /// Frequent events.
        UCS_LOG_LEVEL_TRACE = 6,
        /// Every request.
        UCS_LOG_LEVEL_TRACE_REQ = 7,
        /// Every packet.
        UCS_LOG_LEVEL_TRACE_DATA = 8,
        /// Background events.
        UCS_LOG_LEVEL_TRACE_ASYNC = 9,
        /// Function calls.
        UCS_LOG_LEVEL_TRACE_FUNC = 10,
        /// Every poll.
        UCS_LOG_LEVEL_TRACE_POLL = 11,
        /// The number of levels.
        UCS_LOG_LEVEL_LAST = 12,
        /// Shown whatever the level.
        UCS_LOG_LEVEL_PRINT = 13,
    } ucs_log_level_t;

    /// How background events are delivered.
    typedef enum: c_uint {
        /// By a signal.
        UCS_ASYNC_MODE_SIGNAL = 0,
        /// By a thread.
        UCS_ASYNC_MODE_THREAD = 1,
        /// By a thread, under a spin lock.
        UCS_ASYNC_MODE_THREAD_SPINLOCK = UCS_ASYNC_MODE_THREAD,
        /// By a thread, under a mutex.
        UCS_ASYNC_MODE_THREAD_MUTEX = 2,
        /// Only when polled.
        UCS_ASYNC_MODE_POLL = 3,
        /// The number of modes.
        UCS_ASYNC_MODE_LAST = 4,
    } ucs_async_mode_t;

    /// Whether to use a feature that may be missing.
    typedef enum ucs_ternary_auto_value: c_uint {
        /// Never.
        UCS_NO = 0,
        /// Always, and fail without it.
        UCS_YES = 1,
        /// If it is there.
        UCS_TRY = 2,
        /// As the library sees fit.
        UCS_AUTO = 3,
        /// The number of choices.
        UCS_TERNARY_LAST = 4,
    } ucs_ternary_auto_value_t;

    /// A switch that can be left to the library.
    typedef enum ucs_on_off_auto_value: c_uint {
        /// Disabled.
        UCS_CONFIG_OFF = 0,
        /// Enabled.
        UCS_CONFIG_ON = 1,
        /// As the library sees fit.
        UCS_CONFIG_AUTO = 2,
        /// The number of choices.
        UCS_CONFIG_ON_OFF_LAST = 3,
    } ucs_on_off_auto_value_t;

    /// What to do on a fatal error.
    typedef enum: c_uint {
        /// Print the call stack.
        UCS_HANDLE_ERROR_BACKTRACE = 0,
        /// Stop and wait for a debugger.
        UCS_HANDLE_ERROR_FREEZE = 1,
        /// Start a debugger.
        UCS_HANDLE_ERROR_DEBUG = 2,
        /// Nothing.
        UCS_HANDLE_ERROR_NONE = 3,
        /// The number of actions.
        UCS_HANDLE_ERROR_LAST = 4,
    } ucs_handle_error_t;

    /// What to include when printing settings.
    typedef enum: c_uint {
        /// Names and values.
        UCS_CONFIG_PRINT_CONFIG = 1 << 0,
        /// A title.
        UCS_CONFIG_PRINT_HEADER = 1 << 1,
        /// The help for each setting.
        UCS_CONFIG_PRINT_DOC = 1 << 2,
        /// Settings that are normally left out.
        UCS_CONFIG_PRINT_HIDDEN = 1 << 3,
        /// A comment sign before each setting that has its default value.
        UCS_CONFIG_PRINT_COMMENT_DEFAULT = 1 << 4,
    } ucs_config_print_flags_t;

    /// How a list of names selects.
    typedef enum: c_uint {
        /// Everything, whatever the list holds.
        UCS_CONFIG_ALLOW_LIST_ALLOW_ALL = 0,
        /// What is listed.
        UCS_CONFIG_ALLOW_LIST_ALLOW = 1,
        /// What is not listed.
        UCS_CONFIG_ALLOW_LIST_NEGATE = 2,
    } ucs_config_allow_list_mode_t;
}

/// A list of names.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_config_names_array_t {
    /// The names.
    pub names: *mut *mut c_char,
    /// How many there are.
    pub count: c_uint,
    /// Non-zero if some were left out.
    pub truncated: c_uint,
}

/// A selection by name.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_config_allow_list_t {
    /// The names.
    pub array: ucs_config_names_array_t,
    /// What being listed means.
    pub mode: ucs_config_allow_list_mode_t,
}

/// A borrowed socket address.
#[doc(alias = "ucs_sock_addr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_sock_addr_t {
    /// The address.
    pub addr: *const sockaddr,
    /// Its size in bytes.
    pub addrlen: socklen_t,
}

/// The logging settings of one component.
#[doc(alias = "ucs_log_component_config")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_log_component_config_t {
    /// The most detailed level shown.
    pub log_level: ucs_log_level_t,
    /// The name shown in its lines.
    pub name: [c_char; 16],
    /// A pattern for the source files that may log.
    pub file_filter: *const c_char,
}

zeroed_default!(ucs_config_names_array_t, ucs_log_component_config_t);
