//! Where settings come from, and which sources may name paths.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use super::error::{Origin, excerpt};
use super::warning::{Kind, Warning};
use super::{ConfigError, file, names};
use crate::{log, process};

const FILE_NAME: &str = "ucx.conf";
const IN_CURRENT_DIRECTORY: &str = "./ucx.conf";

/// How the names end of settings that can load code or write files. Clients' settings count too.
const PATH_SUFFIXES: [&str; 6] = [
    "_FILE",
    "_DIR",
    "_PATH",
    "_DEST",
    "_COMMAND",
    "PROFILE_MODE",
];

/// One `VARIABLE=value`, not yet checked.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub variable: String,
    pub value: String,
    pub origin: Origin,
    /// False if someone other than the process's owner may have written it.
    pub is_trusted: bool,
}

impl Assignment {
    /// The name after `UCX_` or `PREFIX_UCX_`. `None` if it has another prefix.
    pub fn name(&self, prefix: Option<&str>) -> Option<&str> {
        let prefixed = || self.variable.strip_prefix(prefix?)?.strip_prefix("_UCX_");
        prefixed().or_else(|| self.variable.strip_prefix("UCX_"))
    }

    /// The environment beats files, and within either `PREFIX_UCX_NAME` beats `UCX_NAME`.
    pub fn strength(&self) -> (bool, bool) {
        let is_prefixed = !self.variable.starts_with("UCX_");
        (self.origin == Origin::Process, is_prefixed)
    }

    /// The place and the variable, as the start of a message.
    pub fn subject(&self) -> String {
        format!("{}{}", self.origin, excerpt(&self.variable))
    }

    /// Refuses to give the setting `name` a path from an untrusted source.
    pub fn check_trust(&self, name: &str) -> Result<(), Warning> {
        let value = self.value.trim();
        let is_stream = |stream: &str| name.ends_with("LOG_FILE") && value == stream;
        // A saved listing of all settings has this one.
        let is_default =
            || name == "PROFILE_FILE" && value == super::Config::default().profile_file;
        let is_path = PATH_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
            && !(value.is_empty() || is_stream("stdout") || is_stream("stderr") || is_default());
        if self.is_trusted || !is_path {
            return Ok(());
        }
        let (why, remedy) = match self.origin {
            Origin::Process => (
                "a privileged process takes no path from its environment",
                "set it in /etc/ucx/ucx.conf",
            ),
            Origin::File { .. } => (
                "a ucx.conf in the current directory may not name a path",
                "set it in the environment, or name the directory in UCX_CONFIG_DIR",
            ),
        };
        let cause = format!("{} is ignored: {why}", self.subject());
        Err(Warning::new(Kind::Skipped, cause, remedy))
    }
}

/// The directories whose `ucx.conf` the user or the site chose, the weakest first.
fn trusted_directories() -> Vec<PathBuf> {
    // An empty value would stand for the current directory.
    let named_by = |variable| {
        let value = env::var_os(variable)?;
        (!value.is_empty() && !process::is_privileged()).then(|| PathBuf::from(value))
    };
    let directories = [
        Some(PathBuf::from("/etc/ucx")),
        process::install_prefix().map(|prefix| prefix.join("etc/ucx")),
        named_by("HOME"),
        named_by("UCX_CONFIG_DIR"),
    ];
    directories.into_iter().flatten().collect()
}

/// The `ucx.conf` files that exist, the weakest first.
pub fn search_path() -> Vec<PathBuf> {
    let trusted = trusted_directories().into_iter();
    let current = (!process::is_privileged()).then(|| IN_CURRENT_DIRECTORY.into());
    let files = trusted.map(|it| it.join(FILE_NAME)).chain(current);
    files.filter(|file| file.is_file()).collect()
}

fn current_directory_is_trusted() -> bool {
    let Ok(current) = env::current_dir() else {
        return false;
    };
    let mut trusted = trusted_directories().into_iter().flat_map(fs::canonicalize);
    trusted.any(|directory| directory == current)
}

/// What the program's own files held: those that yield to the [`search_path`], and those that beat it.
static ADDED: Mutex<[Vec<Assignment>; 2]> = Mutex::new([Vec::new(), Vec::new()]);

/// Reads a file now, for every configuration that is read later. Unless it `overrides` the other
/// files, it only sets what they leave. A missing file is passed over, and a broken one is logged.
pub fn add_file(path: &Path, overrides: bool) {
    let mut warnings = Vec::new();
    let outcome = file::read(path, &mut warnings).map(|read| {
        let [weak, strong] = &mut *ADDED.lock().unwrap();
        match overrides {
            true => strong.extend(read),
            false => drop(weak.splice(..0, read)),
        }
    });
    log::init();
    warnings.iter().for_each(|warning| warning.log(true));
    if let Err(error) = outcome {
        tracing::error!("{error}");
    }
}

/// The assignments of the [`search_path`] and the added files, and then of `extra`, which the
/// program chose.
pub(super) fn from_files(
    extra: Option<&Path>,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Assignment>, ConfigError> {
    let [mut assignments, overriding] = ADDED.lock().unwrap().clone();
    for path in search_path() {
        let is_trusted = path != Path::new(IN_CURRENT_DIRECTORY) || current_directory_is_trusted();
        let read = file::read(&path, warnings)?.into_iter();
        assignments.extend(read.map(|it| Assignment { is_trusted, ..it }));
    }
    assignments.extend(overriding);
    if let Some(path) = extra {
        assignments.extend(file::read(path, warnings)?);
    }
    Ok(assignments)
}

fn from_variable(variable: &str, value: &std::ffi::OsStr) -> Assignment {
    Assignment {
        variable: variable.to_owned(),
        value: value.to_string_lossy().into_owned(),
        origin: Origin::Process,
        is_trusted: !process::is_privileged(),
    }
}

/// The environment has no order, so an exact name is put after the patterns that match it.
pub(super) fn from_environment() -> Vec<Assignment> {
    let mut assignments: Vec<_> = env::vars_os()
        .filter(|(variable, _)| variable.to_string_lossy().contains("UCX_"))
        .map(|(variable, value)| from_variable(&variable.to_string_lossy(), &value))
        .collect();
    assignments.sort_by_cached_key(|a| (names::exactness(&a.variable), a.variable.clone()));
    assignments
}

static CLIENT_VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Whether a client's own table has read this variable.
pub(super) fn is_used_by_client(variable: &str) -> bool {
    (CLIENT_VARIABLES
        .lock()
        .unwrap_or_else(PoisonError::into_inner))
    .contains(variable)
}

/// The environment and the files, for a client's own settings.
#[derive(Debug)]
pub struct Variables(Vec<Assignment>);

impl Variables {
    /// Reads the files. [`Config::read`](super::Config::read) reports a broken one.
    pub fn read() -> Self {
        Self(from_files(None, &mut Vec::new()).unwrap_or_default())
    }

    /// The value of a variable, from whichever source.
    pub(super) fn peek(&self, variable: &str) -> Option<String> {
        let in_files = || self.0.iter().rev().find(|a| a.variable == variable);
        (env::var(variable).ok()).or_else(|| Some(in_files()?.value.clone()))
    }

    /// The value of a variable, which from now on does not count as unused.
    pub fn get(&self, variable: &str) -> Option<String> {
        let in_environment = env::var_os(variable).map(|value| from_variable(variable, &value));
        let in_files = self.0.iter().rev().filter(|a| a.variable == variable);
        let mut found = in_environment.iter().chain(in_files).peekable();
        found.peek()?;
        (CLIENT_VARIABLES
            .lock()
            .unwrap_or_else(PoisonError::into_inner))
        .insert(variable.to_owned());
        let report = |warning: &Warning| {
            log::init();
            warning.log(true);
        };
        let winner = found.find(|a| a.check_trust(variable).inspect_err(report).is_ok())?;
        Some(winner.value.clone())
    }
}
