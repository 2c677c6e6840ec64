//! A client's messages in the library's log.

use std::ffi::{CStr, c_char, c_uint};

use ucx_abi::{UCS_LOG_LEVEL_FATAL, ucs_log_component_config_t, ucs_log_level_t};
use ucx_ucs::log::{self, Message};

use super::text::{lossy, name_table};

/// Logs from a function that a client may call before anything has started the log.
macro_rules! report {
    ($level:ident, $($message:tt)*) => {{
        ucx_ucs::log::init();
        tracing::$level!($($message)*);
    }};
}
pub(super) use report;

/// An empty name stands for `UCS_LOG_LEVEL_LAST`.
const LEVELS: [&CStr; 14] = [
    c"FATAL", c"ERROR", c"WARN", c"DIAG", c"INFO", c"DEBUG", c"TRACE", c"REQ", c"DATA", c"ASYNC",
    c"FUNC", c"POLL", c"", c"PRINT",
];

/// The name of each level. That of `UCS_LOG_LEVEL_LAST` is null.
#[unsafe(no_mangle)]
pub static mut ucs_log_level_names: [*const c_char; 14] = name_table(&LEVELS);

unsafe extern "C" {
    /// Logs a message, whatever its level: the macros have checked that. After one of
    /// `UCS_LOG_LEVEL_FATAL` it ends the process.
    pub fn ucs_log_dispatch(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        comp_conf: *mut ucs_log_component_config_t,
        format: *const c_char,
        ...
    );
}

/// Ends the process because the client asks for that.
pub(super) fn die(file: &str, line: u32, text: &str) -> ! {
    let (component, level) = ("UCX", "FATAL");
    log::relay(&Message {
        file,
        line,
        component,
        level,
        text,
    });
    std::process::abort()
}

#[unsafe(export_name = "ucxrs_fatal")]
unsafe extern "C" fn die_formatted(file: *const c_char, line: c_uint, text: *const c_char) -> ! {
    // SAFETY: these come from `ucs_fatal_error_format`.
    unsafe { die(&lossy(file), line, &lossy(text)) }
}

#[unsafe(export_name = "ucxrs_log")]
unsafe extern "C" fn log_formatted(
    file: *const c_char,
    line: c_uint,
    level: ucs_log_level_t,
    component: Option<&ucs_log_component_config_t>,
    text: *const c_char,
) {
    let component = component.copied().unwrap_or_default();
    // SAFETY: these come from `ucs_log_dispatch`.
    let (file, text, filter) = unsafe { (lossy(file), lossy(text), lossy(component.file_filter)) };
    if level == UCS_LOG_LEVEL_FATAL {
        die(&file, line, &text);
    }
    if filter.is_empty() || ucx_ucs::glob::matches(&filter, &file) {
        let name = component.name.map(|character| character.to_ne_bytes()[0]);
        log::relay(&Message {
            file: &file,
            line,
            component: String::from_utf8_lossy(&name)
                .split('\0')
                .next()
                .unwrap_or_default(),
            level: &LEVELS.get(level as usize).unwrap_or(&c"").to_string_lossy(),
            text: &text,
        });
    }
}
