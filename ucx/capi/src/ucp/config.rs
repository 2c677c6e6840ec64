//! Reading, changing and printing settings.

use std::ffi::c_char;

use libc::FILE;
use ucx_abi::*;
use ucx_ucs::config::Config;
use ucx_ucs::{Error, Result};

use crate::convert::{borrow, into_handle, reclaim, required, string};
use crate::print::print_to;
use crate::result::{quietly, status};
use std::path::Path;

/// Logs why a setting was refused, and returns the matching status.
pub(crate) fn refuse(error: ucx_ucs::config::ConfigError) -> Error {
    tracing::error!("{error}");
    error.status()
}

pub(crate) fn read_config(prefix: Option<&str>, file: Option<&str>) -> Result<Config> {
    ucx_ucs::log::init();
    Config::read(prefix, file.map(Path::new)).map_err(refuse)
}

/// Reads the settings from `ucx.conf`, from `filename` and from the environment. With an
/// `env_prefix`, prefixed variables override plain ones. Both strings may be null. A bad value is
/// an error, and is explained on the log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_read(
    env_prefix: *const c_char,
    filename: *const c_char,
    config_p: *mut *mut ucp_config_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(config_p)?;
        let config = read_config(string(env_prefix).as_deref(), string(filename).as_deref())?;
        config_p.write(into_handle(Box::new(config)));
        Ok(())
    })
}

/// Frees settings. A context keeps its own copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_release(config: *mut ucp_config_t) {
    quietly(|| unsafe { reclaim(config).map(drop) });
}

/// Changes the settings that `name` matches. It has no `UCX_`, and may hold the shell's wildcards.
/// An unknown name or a bad value gives `UCS_ERR_INVALID_PARAM`, and changes nothing. An unknown
/// transport in `TLS` is left to `ucp_init`. `LOG_LEVEL` takes effect at once, for the whole process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_modify(
    config: *mut ucp_config_t,
    name: *const c_char,
    value: *const c_char,
) -> ucs_status_t {
    status(|| unsafe {
        let config = config
            .cast::<Config>()
            .as_mut()
            .ok_or(Error::InvalidParam)?;
        let (name, value) = string(name).zip(string(value)).ok_or(Error::InvalidParam)?;
        // Programs probe for names, so an unknown one is their business alone.
        config.modify(&name, &value).map_err(|error| {
            if !error.is_unknown_name() {
                return refuse(error);
            }
            tracing::info!("{error}");
            error.status()
        })
    })
}

/// Prints the settings under `title`, in the form that `print_flags` choose. Those of upstream
/// that have no effect here are printed if they were set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_print(
    config: *const ucp_config_t,
    stream: *mut FILE,
    title: *const c_char,
    print_flags: ucs_config_print_flags_t,
) {
    quietly(|| unsafe {
        let (config, title) = (borrow(config)?, string(title).unwrap_or_default());
        print_to(stream, |out| config.print(out, &title, print_flags))
    });
}
