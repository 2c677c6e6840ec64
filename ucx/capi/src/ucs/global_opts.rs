//! The options of the whole process.

use std::ffi::{c_char, c_int, c_void};

use libc::FILE;
use ucx_abi::*;
use ucx_ucs::Error;
use ucx_ucs::config::{LogLevel, client, global};

use super::log::LEVELS;
use super::text::{fill, lossy};
use crate::convert::{required, string};
use crate::print::print_to;
use crate::result::{quietly, status};

/// Only a client's `ucs_print` reads this setting.
const PRINT_ENABLE: &str = "LOG_PRINT_ENABLE";

/// Its log level starts as `UCX_LOG_LEVEL` in the environment. It follows `ucx.conf` once the
/// library has been used, and later `ucp_config_modify`.
#[unsafe(no_mangle)]
pub static mut ucs_global_opts: ucs_global_opts_t = ucs_global_opts_t {
    log_component: ucs_log_component_config_t {
        log_level: UCS_LOG_LEVEL_WARN,
        name: {
            let mut name = [0; 16];
            (name[0], name[1], name[2]) = (b'U' as c_char, b'C' as c_char, b'X' as c_char);
            name
        },
        file_filter: c"*".as_ptr(),
    },
    reserved_before: [0; 5],
    log_print_enable: 0,
    reserved_after: [0; 372],
};

/// A client's macros read the level before any call, so the loader has to set it.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // Only a test harness links this crate with unwinding, and it keeps its own hook.
    #[cfg(panic = "abort")]
    ucx_ucs::panic::install_hook();
    // SAFETY: `getenv` returns null or a string.
    let wanted = unsafe { string(libc::getenv(c"UCX_LOG_LEVEL".as_ptr())) };
    if let Some(level) = wanted.and_then(|name| client::log_level(&name)) {
        publish(level);
    }
    ucx_ucs::log::observe_level(publish);
}

fn publish(level: LogLevel) {
    let level = level as ucs_log_level_t;
    // SAFETY: it is one aligned word, which C reads without a lock.
    unsafe { (&raw mut ucs_global_opts.log_component.log_level).write_volatile(level) }
}

/// Changes the settings of the process that the shell pattern `name` matches, such as `LOG_LEVEL`.
/// They then beat the environment. Returns `UCS_ERR_NO_ELEM` if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_global_opts_set_value(
    name: *const c_char,
    value: *const c_char,
) -> ucs_status_t {
    let (name, value) = unsafe { (lossy(name), lossy(value)) };
    status(|| {
        if name != PRINT_ENABLE {
            return global::set(&name, &value);
        }
        let is_on = client::boolean(&value).ok_or(Error::InvalidParam)?;
        // SAFETY: it is one aligned word, which C reads without a lock.
        unsafe { (&raw mut ucs_global_opts.log_print_enable).write_volatile(is_on.into()) };
        Ok(())
    })
}

/// The settings that C can change by writing the variable are read from it.
fn value_of(name: &str) -> Option<String> {
    // SAFETY: these are aligned words.
    let (level, prints) = unsafe {
        (
            (&raw const ucs_global_opts.log_component.log_level).read_volatile(),
            (&raw const ucs_global_opts.log_print_enable).read_volatile(),
        )
    };
    match name {
        "LOG_LEVEL" => Some(LEVELS.get(level as usize)?.to_string_lossy().into_owned()),
        PRINT_ENABLE => Some(if prints == 0 { "n" } else { "y" }.to_owned()),
        _ => global::get(name),
    }
}

/// Writes the value of one such setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_global_opts_get_value(
    name: *const c_char,
    value: *mut c_char,
    max: usize,
) -> ucs_status_t {
    ucx_ucs::log::init();
    status(|| unsafe {
        required(value)?;
        fill(value, max, value_of(&lossy(name)).ok_or(Error::NoElem)?);
        Ok(())
    })
}

/// Whether such a setting is fixed once the library has started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_global_opts_is_read_only(name: *const c_char) -> c_int {
    global::is_fixed(&unsafe { lossy(name) }).into()
}

/// Copies `ucs_global_opts` to `dst`. The copy owns nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_global_opts_clone(dst: *mut c_void) -> ucs_status_t {
    status(|| {
        required(dst)?;
        let dst = dst.cast::<ucs_global_opts_t>();
        unsafe { dst.copy_from(&raw const ucs_global_opts, 1) };
        Ok(())
    })
}

/// Prints those settings as `UCX_NAME=VALUE`, under a title if `print_flags` asks for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_global_opts_print(
    stream: *mut FILE,
    print_flags: ucs_config_print_flags_t,
) {
    ucx_ucs::log::init();
    let mut text = String::new();
    if print_flags & UCS_CONFIG_PRINT_HEADER != 0 {
        text += "\n#\n# Global configuration\n#\n\n";
    }
    for name in global::names().filter(|_| print_flags & UCS_CONFIG_PRINT_CONFIG != 0) {
        text += &format!("UCX_{name}={}\n", value_of(name).unwrap_or_default());
    }
    quietly(|| unsafe { print_to(stream, |out| out.write_all(text.as_bytes())) });
}
