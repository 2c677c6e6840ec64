//! The stack of handlers, through which the library's messages and a client's both pass.

use std::ffi::{CString, c_char, c_uint};
use std::sync::Mutex;

use ucx_abi::*;
use ucx_ucs::log::{self, Message};

use super::LEVELS;
use crate::ucs_global_opts;

/// `None` until a client changes it, which stands for the default handler alone.
static HANDLERS: Mutex<Option<Vec<ucs_log_func_t>>> = Mutex::new(None);

unsafe extern "C" {
    /// The handler at the bottom of the stack, which writes to the log. After a message of
    /// `UCS_LOG_LEVEL_FATAL` it ends the process.
    pub fn ucs_log_default_handler(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        comp_conf: *const ucs_log_component_config_t,
        format: *const c_char,
        ap: va_list,
    ) -> ucs_log_func_rc_t;

    /// Only C can make the `va_list` that a handler takes.
    fn ucxrs_call_log_handler(
        handler: ucs_log_func_t,
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        component: *const ucs_log_component_config_t,
        format: *const c_char,
        ...
    ) -> ucs_log_func_rc_t;
}

fn with_handlers<T>(work: impl FnOnce(&mut Vec<ucs_log_func_t>) -> T) -> T {
    let mut handlers = HANDLERS.lock().unwrap();
    work(handlers.get_or_insert_with(|| vec![Some(ucs_log_default_handler)]))
}

/// Has `handler` see each message first, on whichever thread logs it. Its format is always `%s`.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_push_handler(handler: ucs_log_func_t) {
    log::divert(dispatch_own);
    with_handlers(|handlers| handlers.push(handler));
}

/// Removes the latest handler.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_pop_handler() {
    log::divert(dispatch_own);
    with_handlers(Vec::pop);
}

/// How many handlers there are, with the default one.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_num_handlers() -> c_uint {
    with_handlers(|handlers| handlers.len() as c_uint)
}

#[unsafe(export_name = "ucxrs_log")]
unsafe extern "C" fn dispatch(
    file: *const c_char,
    line: c_uint,
    function: *const c_char,
    level: ucs_log_level_t,
    component: *const ucs_log_component_config_t,
    text: *const c_char,
) {
    // A copy, since a handler may log, push or pop.
    let handlers = with_handlers(|handlers| handlers.clone());
    for handler in handlers.into_iter().rev().filter(Option::is_some) {
        let format = c"%s".as_ptr();
        // SAFETY: the format takes one string, and the rest is what a handler expects.
        let next = unsafe {
            ucxrs_call_log_handler(
                handler, file, line, function, level, component, format, text,
            )
        };
        if next == UCS_LOG_FUNC_RC_STOP {
            break;
        }
    }
}

pub(super) fn dispatch_own(message: &Message<'_>) {
    let string = |text: &str| CString::new(text.replace(char::is_control, " ")).unwrap_or_default();
    let (file, text) = (string(message.file), string(message.text));
    let is_level = |name: &&std::ffi::CStr| name.to_bytes() == message.level.as_bytes();
    let level = LEVELS.iter().position(is_level);
    // SAFETY: the strings outlive the call, and the component is static.
    unsafe {
        dispatch(
            file.as_ptr(),
            message.line,
            c"".as_ptr(),
            level.map_or(UCS_LOG_LEVEL_TRACE, |level| level as ucs_log_level_t),
            &raw const ucs_global_opts.log_component,
            text.as_ptr(),
        );
    }
}
