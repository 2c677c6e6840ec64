//! Where settings come from, and which source wins.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::error::{Origin, excerpt};
use super::{Config, ConfigError, SETTINGS, file, names, table};
use crate::process;

/// One `VARIABLE=value`, not yet checked.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub variable: String,
    pub value: String,
    pub origin: Origin,
    /// It is in a section for certain machines. Conditions are not evaluated, so it never applies.
    pub conditional: bool,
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

pub(super) fn from_environment() -> Vec<Assignment> {
    env::vars_os()
        .filter(|(variable, _)| variable.to_string_lossy().contains("UCX_"))
        .map(|(variable, value)| Assignment {
            variable: variable.to_string_lossy().into_owned(),
            value: value.to_string_lossy().into_owned(),
            origin: Origin::Process,
            conditional: false,
        })
        .collect()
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
    let apply_one = |setting: &table::Setting| {
        let plain = format!("UCX_{}", setting.name);
        let prefixed = prefix.map(|prefix| format!("{prefix}_{plain}"));
        let winner = assignments
            .iter()
            .filter(|a| !a.conditional)
            .filter(|a| a.variable == plain || Some(&a.variable) == prefixed.as_ref())
            .max_by_key(|a| (a.origin == Origin::Process, a.variable != plain))?;
        let (origin, variable) = (&winner.origin, &winner.variable);
        config
            .assign(setting, origin, variable, &winner.value)
            .err()
    };
    SETTINGS.iter().filter_map(apply_one).collect()
}

/// Logs the assignments that had no effect, each once in the life of the process.
pub(super) fn report_unused(assignments: &[Assignment], warn_unknown: bool) {
    static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

    for assignment in assignments {
        let Some(name) = assignment.variable.strip_prefix("UCX_") else {
            continue;
        };
        let subject = format!("{}{}", assignment.origin, excerpt(&assignment.variable));
        let is_new = || {
            let mut reported = REPORTED.lock().unwrap_or_else(PoisonError::into_inner);
            reported.insert(assignment.variable.clone())
        };
        if table::find(name).is_some() {
            if assignment.conditional && is_new() {
                tracing::warn!(
                    "{subject} is not applied, because its section has a condition, which this \
                     library does not evaluate; move it to a section without one"
                );
            }
        } else if assignment.conditional || name == "CONFIG_DIR" || !is_new() {
            continue;
        } else if names::is_upstream_only(name) {
            tracing::info!("{subject} has no effect in this implementation");
        } else if warn_unknown {
            tracing::warn!(
                "{subject} is not a setting; {} (UCX_WARN_UNUSED_ENV_VARS=n hides this warning)",
                names::advice(name)
            );
        }
    }
}
