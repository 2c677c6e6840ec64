//! A client's messages in the library's log.

mod handlers;

use std::ffi::{CStr, c_char, c_int, c_uint};

use ucx_abi::{UCS_LOG_LEVEL_FATAL, ucs_log_component_config_t, ucs_log_level_t};
use ucx_ucs::config::global;
use ucx_ucs::log::{self, Message};

pub use self::handlers::*;
use super::string::parse_size;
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
pub(crate) const LEVELS: [&CStr; 14] = [
    c"FATAL", c"ERROR", c"WARN", c"DIAG", c"INFO", c"DEBUG", c"TRACE", c"REQ", c"DATA", c"ASYNC",
    c"FUNC", c"POLL", c"", c"PRINT",
];

/// Handlers put a buffer of `ucs_log_get_buffer_size` on their stack.
const LONGEST_ON_STACK: usize = 16 << 10;

/// The name of each level. That of `UCS_LOG_LEVEL_LAST` is null.
#[unsafe(no_mangle)]
pub static mut ucs_log_level_names: [*const c_char; 14] = name_table(&LEVELS);

unsafe extern "C" {
    /// Gives a message to the handlers, whatever its level: the macros have checked that.
    pub fn ucs_log_dispatch(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        comp_conf: *mut ucs_log_component_config_t,
        format: *const c_char,
        ...
    );

    /// Writes a line to standard error, past the handlers and the log. It does not end the process.
    pub fn ucs_log_fatal_error(format: *const c_char, ...);

    /// Names the calling thread in the log, in place of its number.
    pub fn ucs_log_set_thread_name(format: *const c_char, ...);
}

exports! {
    fn();

    /// Starts the log, as the first message would.
    ucs_log_init => log::init();
    /// Has nothing to do, since each message is written at once.
    ucs_log_flush => ();
}

/// How long a message a handler should expect: `UCX_LOG_BUFFER`. The library cuts none.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_get_buffer_size() -> usize {
    let size = global::get("LOG_BUFFER").and_then(|text| parse_size(&text));
    size.unwrap_or(1024).clamp(256, LONGEST_ON_STACK)
}

/// Writes a line to the log as it is, past the handlers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_log_print_compact(str: *const c_char) {
    log::init();
    log::print(&format!("{}\n", unsafe { lossy(str) }));
}

/// Moves the calling thread's messages right by `delta` steps, or left.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_indent(delta: c_int) {
    log::indent(delta);
}

/// The sum of those steps.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_get_current_indent() -> c_int {
    log::indent(0)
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

#[unsafe(export_name = "ucxrs_name_thread")]
unsafe extern "C" fn name_thread(name: *const c_char) {
    // SAFETY: it comes from `ucs_log_set_thread_name`.
    log::name_thread(&unsafe { lossy(name) });
}

#[unsafe(export_name = "ucxrs_log_write")]
unsafe extern "C" fn write_formatted(
    file: *const c_char,
    line: c_uint,
    level: ucs_log_level_t,
    component: Option<&ucs_log_component_config_t>,
    text: *const c_char,
) {
    let component = component.copied().unwrap_or_default();
    // SAFETY: these come from `ucs_log_default_handler`.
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

/// Logs at a level that a client chooses, if the library logs at that.
#[track_caller]
pub(super) fn log_at(level: ucs_log_level_t, text: &str) {
    log::init();
    // SAFETY: it is one aligned word.
    let shown =
        unsafe { (&raw const crate::ucs_global_opts.log_component.log_level).read_volatile() };
    let (place, name) = (std::panic::Location::caller(), LEVELS.get(level as usize));
    if let Some(name) = name.filter(|_| level <= shown) {
        handlers::dispatch_own(&Message {
            file: place.file(),
            line: place.line(),
            component: "UCX",
            level: &name.to_string_lossy(),
            text,
        });
    }
}

/// Logs the calling thread's stack at a level, if the library logs at that.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_print_backtrace(level: ucs_log_level_t) {
    let stack = std::backtrace::Backtrace::force_capture().to_string();
    // A line of the fatal level would end the process before the next.
    let level = level.max(ucx_abi::UCS_LOG_LEVEL_ERROR);
    stack.lines().for_each(|line| log_at(level, line));
}
