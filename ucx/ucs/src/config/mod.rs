//! Settings: one table behind `UCX_*` variables, `ucx.conf` and `ucp_config_*`.

pub mod client;
mod crash;
mod diagnostics;
mod duration;
mod error;
mod fabric;
mod file;
pub mod global;
mod machine;
mod names;
mod number;
mod print;
mod resolve;
mod selection;
#[cfg(test)]
mod site_tests;
mod size;
mod source;
mod suggest;
mod table;
#[cfg(test)]
mod tests;
mod upstream;
mod value;
mod warning;

use std::path::Path;

pub use crash::{CrashActions, Signal};
pub use diagnostics::{ProfileMode, StatsTrigger};
pub use error::ConfigError;
pub use fabric::{AddressType, ConnectionManager, PathMtu, Reachability, SubnetPrefix, Subnets};
pub use machine::{cpu_model_is, cpu_vendor_is, product_name};
pub use number::{Count, OrAuto, UpTo};
pub use print::{OtherNames, flags};
pub use selection::{Devices, Modules, Transports};
pub use size::{Scoped, Size};
pub use source::{Variables, add_file, search_path};
pub use suggest::closest;
pub use table::{Config, SETTINGS, Setting};
pub use value::{Family, FenceMode, HookMode, LogLevel};
pub use warning::Warning;

use crate::log;
use error::Origin;
use resolve::Resolved;
use value::Problem;

const MAX_VALUE_BYTES: usize = 4096;

/// These take effect once, when the library is first used.
const FIXED_AT_START: [&str; 12] = [
    "LOG_FILE",
    "LOG_FILE_SIZE",
    "LOG_FILE_ROTATE",
    "ERROR_SIGNALS",
    "VFS_ENABLE",
    "STATS_DEST",
    "STATS_TRIGGER",
    "MEMTRACK_DEST",
    "MEMTRACK_LIMIT",
    "PROFILE_MODE",
    "PROFILE_FILE",
    "PROFILE_LOG_SIZE",
];

impl Config {
    /// The operations that `UCX_PROTO_INFO` selects, if any.
    pub fn proto_info_pattern(&self) -> Option<String> {
        match self.proto_info.to_ascii_lowercase().as_str() {
            "" | "n" | "no" | "off" | "0" => None,
            "auto" => tracing::event_enabled!(tracing::Level::DEBUG).then(|| "*".to_owned()),
            "y" | "yes" | "on" | "1" | "used" => Some("*".to_owned()),
            pattern => Some(pattern.to_owned()),
        }
    }

    /// Reads the [`search_path`], then `file` if it exists, then `UCX_NAME`, then
    /// `PREFIX_UCX_NAME`. Variables without effect are logged; an error is the caller's to log.
    pub fn read(prefix: Option<&str>, file: Option<&Path>) -> Result<Self, ConfigError> {
        let resolved = Self::resolve(prefix, file)?;
        for warning in &resolved.warnings {
            warning.log(resolved.config.warn_unused_env_vars);
        }
        (resolved.errors.into_iter().next()).map_or(Ok(resolved.config), Err)
    }

    /// Like [`Config::read`], but returns the warnings instead of logging them.
    pub fn read_with_warnings() -> Result<(Self, Vec<Warning>), ConfigError> {
        let mut resolved = Self::resolve(None, None)?;
        (resolved.warnings).retain(|warning| warning.kind != warning::Kind::Harmless);
        let outcome = Ok((resolved.config, resolved.warnings));
        resolved.errors.into_iter().next().map_or(outcome, Err)
    }

    fn resolve(prefix: Option<&str>, file: Option<&Path>) -> Result<Resolved, ConfigError> {
        let mut warnings = Vec::new();
        let mut assignments = source::from_files(file, &mut warnings)?;
        assignments.extend(global::assignments());
        let mut resolved = Resolved::new(&assignments, prefix);
        resolved.add_other_names(&assignments, prefix);
        resolved.warnings.extend(warnings);
        Ok(resolved)
    }

    /// Reads without reporting, for the logger, which must start before errors can be logged.
    pub(crate) fn read_quietly() -> Self {
        let mut assignments = source::from_files(None, &mut Vec::new()).unwrap_or_default();
        assignments.extend(global::assignments());
        Resolved::new(&assignments, None).config
    }

    /// Changes the settings that `name` matches. It has no `UCX_`, and may hold wildcards. Log
    /// and crash settings apply to the whole process at once. After an error nothing
    /// has changed.
    pub fn modify(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let (fixed, open): (Vec<&Setting>, Vec<_>) =
            names::settings(name).partition(|setting| FIXED_AT_START.contains(&setting.name));
        log::init();
        if open.is_empty() {
            return match fixed.first() {
                Some(setting) => Err(ConfigError::too_late(setting)),
                None => self.modify_ignored(name, value),
            };
        }
        let mut changed = self.clone();
        for setting in &open {
            changed.assign(setting, &Origin::Process, &format!("UCX_{name}"), value)?;
        }
        *self = changed;
        self.other_names.record(name, value);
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

    /// Checks and records one of upstream's settings that we lack.
    fn modify_ignored(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        if !names::is_known(name) {
            return Err(ConfigError::unknown_name(name));
        }
        let (variable, value) = (format!("UCX_{name}"), value.trim());
        if let Some(entry) = upstream::find(name) {
            let outcome = check_text(value).and_then(|()| entry.parse(value));
            outcome.map_err(|problem| {
                let setting = (name, entry.syntax());
                ConfigError::bad_value(&Origin::Process, &variable, value, setting, problem)
            })?;
        }
        self.other_names.record(name, value);
        resolve::ignored(&variable, name, value).log(self.warn_unused_env_vars);
        Ok(())
    }

    /// The bytes that a registration cache may keep.
    pub fn rcache_limit(&self) -> usize {
        match self.rcache_enable.0 {
            Some(false) => 0,
            _ => self.rcache_max_size.or(usize::MAX),
        }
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
            // A value from another release may not parse.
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
        let outcome = check_text(value).and_then(|()| (setting.set)(self, value));
        let setting = (setting.name, setting.syntax);
        outcome.map_err(|problem| ConfigError::bad_value(origin, variable, value, setting, problem))
    }
}

/// What any value must be, whatever its type.
fn check_text(value: &str) -> Result<(), Problem> {
    let is_garbled = |c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && c != '\t';
    if value.len() > MAX_VALUE_BYTES {
        let reason = format!("the value is over the limit of {MAX_VALUE_BYTES} bytes");
        Err(Problem::new(reason))
    } else if value.contains(is_garbled) {
        Err(Problem::new("the value is not one line of UTF-8"))
    } else {
        Ok(())
    }
}
