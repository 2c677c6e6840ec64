//! What the core lends to a module.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;

use ucx_ucs::config::Config;

use crate::{Head, Text, Writer};

/// How severe a message is: from 0 for an error, through warn, info and debug, to 4 for a trace.
pub type Level = u32;

/// The services that hold for the whole process.
#[repr(C)]
pub struct Services {
    /// The table's size and version.
    pub head: Head,
    /// Whether messages of this level are wanted.
    pub is_logged: extern "C" fn(level: Level) -> bool,
    /// Logs one message.
    pub log: extern "C" fn(level: Level, message: Text<'_>),
}

/// The settings of one context. The core has checked them, and a module reads them as text.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Settings<'a> {
    config: *const c_void,
    get: unsafe extern "C" fn(config: *const c_void, name: Text<'_>, value: Writer<'_>) -> bool,
    lifetime: PhantomData<&'a Config>,
}

impl<'a> Settings<'a> {
    /// Lends `config`.
    pub fn of(config: &'a Config) -> Self {
        unsafe extern "C" fn get(
            config: *const c_void,
            name: Text<'_>,
            mut to: Writer<'_>,
        ) -> bool {
            // SAFETY: this is the configuration that the settings borrow.
            let value = unsafe { &*config.cast::<Config>() }.value_of(&name.read());
            value.map(|value| to.write(&value)).is_some()
        }
        Self {
            config: std::ptr::from_ref(config).cast(),
            get,
            lifetime: PhantomData,
        }
    }

    /// The value of the setting `name`, which has no `UCX_`, as `ucx_info -c` prints it.
    pub fn get(self, name: &str) -> Option<String> {
        let mut value = String::new();
        // SAFETY: the function and the configuration were paired by `of`.
        unsafe { (self.get)(self.config, name.into(), Writer::to(&mut value)) }.then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_read_by_its_name() {
        let config = Config {
            max_rndv_rails: 7,
            ..Config::default()
        };
        let settings = Settings::of(&config);
        assert_eq!(settings.get("MAX_RNDV_RAILS").as_deref(), Some("7"));
        assert_eq!(settings.get("NO_SUCH_THING"), None);
    }
}
