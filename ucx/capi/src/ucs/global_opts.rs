//! The options of the whole process.

use std::ffi::c_char;

use ucx_abi::{UCS_LOG_LEVEL_WARN, ucs_global_opts_t, ucs_log_component_config_t, ucs_log_level_t};
use ucx_ucs::config::{LogLevel, client};

use crate::convert::string;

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
