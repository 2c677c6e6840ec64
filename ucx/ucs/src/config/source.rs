//! Where settings come from, and which source wins.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::error::{Origin, excerpt};
use super::{Config, ConfigError, SETTINGS, Setting, file, names};
use crate::process;

/// One `VARIABLE=value`, not yet checked.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub variable: String,
    pub value: String,
    pub origin: Origin,
}

impl Assignment {
    /// The name after `UCX_` or `PREFIX_UCX_`. Nothing if it is for another prefix's reader.
    fn name(&self, prefix: Option<&str>) -> Option<&str> {
        let prefixed = || self.variable.strip_prefix(prefix?)?.strip_prefix("_UCX_");
        prefixed().or_else(|| self.variable.strip_prefix("UCX_"))
    }
}

/// The `ucx.conf` files that exist, the weakest first.
pub fn search_path() -> Vec<PathBuf> {
    let installed = process::library_path().and_then(|library| {
        let prefix = library.parent()?.parent()?;
        // A multiarch library lies one level deeper, in PREFIX/lib/TRIPLET.
        let prefix = prefix
            .parent()
            .filter(|_| prefix.ends_with("lib"))
            .unwrap_or(prefix);
        Some(prefix.join("etc/ucx"))
    });
    let named_by = |variable| env::var_os(variable).map(PathBuf::from);
    let folders = [
        Some(PathBuf::from("/etc/ucx")),
        installed,
        named_by("HOME"),
        named_by("UCX_CONFIG_DIR"),
        Some(PathBuf::from(".")),
    ];
    let files = folders.into_iter().flatten().map(|f| f.join("ucx.conf"));
    files.filter(|file| file.is_file()).collect()
}

pub(super) fn from_files(extra: Option<&Path>) -> Result<Vec<Assignment>, ConfigError> {
    let mut assignments = Vec::new();
    for path in search_path().iter().map(PathBuf::as_path).chain(extra) {
        assignments.extend(file::read(path)?);
    }
    Ok(assignments)
}

/// The environment has no order, so an exact name is put after the patterns that match it.
pub(super) fn from_environment() -> Vec<Assignment> {
    let mut assignments: Vec<_> = env::vars_os()
        .filter(|(variable, _)| variable.to_string_lossy().contains("UCX_"))
        .map(|(variable, value)| Assignment {
            variable: variable.to_string_lossy().into_owned(),
            value: value.to_string_lossy().into_owned(),
            origin: Origin::Process,
        })
        .collect();
    assignments.sort_by_cached_key(|a| (names::exactness(&a.variable), a.variable.clone()));
    assignments
}

/// Gives each setting its strongest assignment, and returns the errors of the bad ones.
///
/// The environment beats files; within either, `PREFIX_UCX_NAME` beats `UCX_NAME`; then the
/// later wins. Only the winner is parsed, so a user can override a site's bad value.
pub(super) fn apply(
    config: &mut Config,
    assignments: &[Assignment],
    prefix: Option<&str>,
) -> Vec<ConfigError> {
    let apply_one = |setting: &Setting| {
        let winner = assignments
            .iter()
            .filter(|a| a.name(prefix).is_some_and(|n| names::selects(n, setting)))
            .max_by_key(|a| (a.origin == Origin::Process, !a.variable.starts_with("UCX_")))?;
        let (origin, variable) = (&winner.origin, &winner.variable);
        config
            .assign(setting, origin, variable, &winner.value)
            .err()
    };
    SETTINGS.iter().filter_map(apply_one).collect()
}

/// The variables that need no report, or no second one.
static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The environment and the files, for a client's own settings.
#[derive(Debug)]
pub struct Variables(Vec<Assignment>);

impl Variables {
    /// Reads the files. One that is broken is for [`Config::read`] to report.
    pub fn read() -> Self {
        Self(from_files(None).unwrap_or_default())
    }

    /// The value of a variable, which from now on does not count as unused.
    pub fn get(&self, variable: &str) -> Option<String> {
        let in_a_file = || self.0.iter().rfind(|a| a.variable == variable);
        let value = env::var_os(variable)
            .map(|value| value.to_string_lossy().into_owned())
            .or_else(|| Some(in_a_file()?.value.clone()))?;
        let mut reported = REPORTED.lock().unwrap_or_else(PoisonError::into_inner);
        reported.insert(variable.to_owned());
        Some(value)
    }
}

/// Logs the assignments that had no effect, each once in the life of the process.
pub(super) fn report_unused(assignments: &[Assignment], prefix: Option<&str>, warn_unknown: bool) {
    for assignment in assignments {
        let Some(name) = assignment.name(prefix) else {
            continue;
        };
        let subject = format!("{}{}", assignment.origin, excerpt(&assignment.variable));
        let is_new = || {
            let mut reported = REPORTED.lock().unwrap_or_else(PoisonError::into_inner);
            reported.insert(assignment.variable.clone())
        };
        if names::settings(name).next().is_some() || name == "CONFIG_DIR" || !is_new() {
            continue;
        } else if names::is_upstream(name) {
            tracing::info!("{subject} has no effect in this implementation");
        } else if warn_unknown {
            tracing::warn!(
                "{subject} is not a setting; {} (UCX_WARN_UNUSED_ENV_VARS=n hides this warning)",
                names::advice(name)
            );
        }
    }
}
