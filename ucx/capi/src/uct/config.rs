//! Settings. Those of a domain, an interface and a connection manager are all the same table.

use std::ffi::{c_char, c_void};

use ucx_abi::*;
use ucx_ucs::config::Config;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};
use ucx_uct::iface::Component;

use crate::convert::{borrow, required, string};
use crate::result::{quietly, status};
use crate::ucp::read_config;

pub(super) struct Settings {
    config: Config,
    /// What the names of the component's own settings start with.
    prefix: &'static str,
}

impl Settings {
    /// # Safety
    /// The strings must be null or terminated, and `config_p` null or writable.
    unsafe fn read<T>(
        component: &Component,
        (env_prefix, filename): (*const c_char, *const c_char),
        config_p: *mut *mut T,
    ) -> Result {
        required(config_p)?;
        let prefix = component.config_prefix();
        unsafe {
            let config = read_config(string(env_prefix).as_deref(), string(filename).as_deref())?;
            config_p.write(Box::into_raw(Box::new(Self { config, prefix })).cast());
        }
        Ok(())
    }

    /// # Safety
    /// `handle` must be null, or settings that outlive the result.
    pub(super) unsafe fn at<'a>(handle: *const Self) -> Result<&'a Config> {
        let settings = unsafe { handle.as_ref() }.ok_or(Error::InvalidParam)?;
        Ok(&settings.config)
    }

    /// The whole name of a setting, and its value.
    fn find(&self, name: &str) -> Result<(String, String)> {
        [format!("{}{name}", self.prefix), name.to_owned()]
            .into_iter()
            .find_map(|name| self.config.value_of(&name).map(|value| (name, value)))
            .ok_or(Error::NoElem)
    }
}

/// Writes as much of `text` as fits, and terminates it.
///
/// # Safety
/// `out` must be null, or have `room` bytes.
pub(super) unsafe fn write_string(out: *mut c_char, room: usize, text: &str) -> Result {
    required(out)?;
    let most = room.checked_sub(1).ok_or(Error::InvalidParam)?;
    unsafe {
        let len = SpanMut::from_raw(out.cast(), most).copy_from(text.as_bytes().into());
        out.add(len).write(0);
    }
    Ok(())
}

/// Reads the settings for a memory domain, as `ucp_config_read` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_config_read(
    component: uct_component_h,
    env_prefix: *const c_char,
    filename: *const c_char,
    config_p: *mut *mut uct_md_config_t,
) -> ucs_status_t {
    status(|| unsafe { Settings::read(borrow(component)?, (env_prefix, filename), config_p) })
}

/// The same for an interface of one of the domain's transports, `tl_name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_iface_config_read(
    md: uct_md_h,
    tl_name: *const c_char,
    env_prefix: *const c_char,
    filename: *const c_char,
    config_p: *mut *mut uct_iface_config_t,
) -> ucs_status_t {
    status(|| unsafe {
        let component = borrow(md)?.component;
        component.transport(&string(tl_name).unwrap_or_default())?;
        Settings::read(component, (env_prefix, filename), config_p)
    })
}

/// The same for a connection manager.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_cm_config_read(
    component: uct_component_h,
    env_prefix: *const c_char,
    filename: *const c_char,
    config_p: *mut *mut uct_cm_config_t,
) -> ucs_status_t {
    status(|| unsafe { Settings::read(borrow(component)?, (env_prefix, filename), config_p) })
}

/// Frees settings of any of the three kinds. What was opened with them keeps its own copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_config_release(config: *mut c_void) {
    quietly(|| unsafe {
        required(config).map(|()| drop(Box::from_raw(config.cast::<Settings>())))
    });
}

/// Writes a setting's value as a string of at most `max` bytes. `name` has no `UCX_`, and may leave
/// out the transport's prefix: `NODELAY` stands for `TCP_NODELAY`. It is `UCS_ERR_NO_ELEM` if this
/// library has no such setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_config_get(
    config: *mut c_void,
    name: *const c_char,
    value: *mut c_char,
    max: usize,
) -> ucs_status_t {
    status(|| unsafe {
        required(config)?;
        let settings = &*config.cast::<Settings>();
        let (_, text) = settings.find(&string(name).ok_or(Error::InvalidParam)?)?;
        write_string(value, max, &text)
    })
}

/// Changes such a setting. A bad value changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_config_modify(
    config: *mut c_void,
    name: *const c_char,
    value: *const c_char,
) -> ucs_status_t {
    status(|| unsafe {
        required(config)?;
        let settings = &mut *config.cast::<Settings>();
        let (name, value) = string(name).zip(string(value)).ok_or(Error::InvalidParam)?;
        let (name, _) = settings.find(&name)?;
        (settings.config.modify(&name, &value)).map_err(crate::ucp::refuse)
    })
}
