//! Settings: one table behind `UCX_*` variables, `ucx.conf` and `ucp_config_*`.

mod crash;
mod duration;
mod error;
mod fabric;
mod file;
mod machine;
mod names;
mod print;
mod selection;
mod size;
mod source;
mod suggest;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::path::Path;

pub use crash::{CrashActions, Signal};
pub use duration::OrAuto;
pub use error::ConfigError;
pub use fabric::{ConnectionManager, SubnetPrefix, Subnets, UpTo};
pub use machine::{cpu_model_is, cpu_vendor_is, product_name};
pub use print::flags;
pub use selection::{Devices, Transports};
pub use size::{Scoped, Size};
pub use source::{Variables, search_path};
pub use suggest::closest;
pub use table::{Config, SETTINGS, Setting};
pub use value::{Family, FenceMode, HookMode, LogLevel};

use crate::log;
use error::Origin;
use value::Problem;

const MAX_VALUE_BYTES: usize = 4096;

/// These are put into effect once, when the library is first used.
const FIXED_AT_START: [&str; 4] = [
    "LOG_FILE",
    "LOG_FILE_SIZE",
    "LOG_FILE_ROTATE",
    "ERROR_SIGNALS",
];

impl Config {
    /// Reads the [`search_path`], then `file` if it exists, then `UCX_NAME`, then
    /// `PREFIX_UCX_NAME`. Variables without effect are logged; an error is the caller's to log.
    pub fn read(prefix: Option<&str>, file: Option<&Path>) -> Result<Self, ConfigError> {
        let mut assignments = source::from_files(file)?;
        assignments.extend(source::from_environment());
        let mut config = Self::default();
        let errors = source::apply(&mut config, &assignments, prefix);
        source::report_unused(&assignments, prefix, config.warn_unused_env_vars);
        errors.into_iter().next().map_or(Ok(config), Err)
    }

    /// Whatever can be read, for the logger: it must start before errors can be reported.
    pub(crate) fn read_quietly() -> Self {
        let mut assignments = source::from_files(None).unwrap_or_default();
        assignments.extend(source::from_environment());
        let mut config = Self::default();
        source::apply(&mut config, &assignments, None);
        config
    }

    /// Changes the settings that `name` matches. It has no `UCX_`, and may hold wildcards. What
    /// concerns the log or crashes holds for the whole process at once. After an error nothing
    /// has changed.
    pub fn modify(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let (fixed, open): (Vec<&Setting>, Vec<_>) =
            names::settings(name).partition(|setting| FIXED_AT_START.contains(&setting.name));
        log::init();
        if open.is_empty() {
            return match fixed.first() {
                Some(setting) => Err(ConfigError::too_late(setting)),
                None if names::is_upstream(name) => {
                    tracing::info!("UCX_{name} has no effect in this implementation");
                    Ok(())
                }
                None => Err(ConfigError::unknown_name(name)),
            };
        }
        let mut changed = self.clone();
        for setting in &open {
            changed.assign(setting, &Origin::Process, &format!("UCX_{name}"), value)?;
        }
        *self = changed;
        for setting in open {
            match setting.name {
                "LOG_LEVEL" => log::set_level(self.log_level),
                "LOG_FILE_FILTER" => log::set_file_filter(&self.log_file_filter),
                "HANDLE_ERRORS" => crate::crash::watch(self),
                _ => {}
            }
        }
        Ok(())
    }

    /// The value of the setting `name`, which has no `UCX_`, as it is printed.
    pub fn value_of(&self, name: &str) -> Option<String> {
        let setting = SETTINGS.iter().find(|setting| setting.name == name)?;
        Some((setting.show)(self))
    }

    /// The settings whose printed values `value_of` gives. The rest keep their defaults.
    pub fn from_values(value_of: impl Fn(&str) -> Option<String>) -> Self {
        let mut config = Self::default();
        for setting in SETTINGS {
            // A value from another release may mean nothing to this one.
            let _ = value_of(setting.name).map(|value| (setting.set)(&mut config, &value));
        }
        config
    }

    fn assign(
        &mut self,
        setting: &Setting,
        origin: &Origin,
        variable: &str,
        value: &str,
    ) -> Result<(), ConfigError> {
        let value = value.trim();
        let is_garbled = |c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && c != '\t';
        let outcome = if value.len() > MAX_VALUE_BYTES {
            let reason = format!("the value is over the limit of {MAX_VALUE_BYTES} bytes");
            Err(Problem::new(reason))
        } else if value.contains(is_garbled) {
            Err(Problem::new("the value is not one line of UTF-8"))
        } else {
            (setting.set)(self, value)
        };
        outcome.map_err(|problem| ConfigError::bad_value(origin, variable, value, setting, problem))
    }
}
