//! What can go wrong with a configuration.

use std::fmt;
use std::path::{Path, PathBuf};

use super::value::Problem;
use super::{Setting, names};
use crate::Error;

/// A configuration that cannot be used. Its text names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    status: Error,
    is_unknown_name: bool,
    message: String,
}

impl ConfigError {
    /// The status to return through the C API.
    pub fn status(&self) -> Error {
        self.status
    }

    /// Whether the fault is in the name, and not in its value.
    pub fn is_unknown_name(&self) -> bool {
        self.is_unknown_name
    }

    fn new(status: Error, message: String) -> Self {
        Self {
            status,
            is_unknown_name: false,
            message,
        }
    }

    pub(super) fn too_late(setting: &Setting) -> Self {
        let name = setting.name;
        let remedy = "set it in the environment or in ucx.conf";
        let message = format!("UCX_{name} is fixed once the library has started; {remedy}");
        Self::new(Error::InvalidParam, message)
    }

    pub(super) fn unknown_name(name: &str) -> Self {
        Self {
            status: Error::InvalidParam,
            is_unknown_name: true,
            message: format!(
                "{} is not a setting; {}",
                excerpt(name),
                names::advice(name)
            ),
        }
    }

    pub(super) fn bad_value(
        origin: &Origin,
        variable: &str,
        value: &str,
        (name, syntax): (&str, &str),
        problem: Problem,
    ) -> Self {
        let mut explanation = problem.explain(syntax);
        if !variable.ends_with(name) {
            explanation = format!("for UCX_{name}, {explanation}");
        }
        let (variable, value) = (excerpt(variable), excerpt(value));
        let message = format!("{origin}{variable}={value}: {explanation}");
        Self::new(Error::InvalidParam, message)
    }

    pub(super) fn bad_line(origin: &Origin, line: &str, remedy: &str) -> Self {
        let message = format!("{origin}cannot understand \"{}\"; {remedy}", excerpt(line));
        Self::new(Error::InvalidParam, message)
    }

    pub(super) fn bad_file(path: &Path, status: Error, reason: impl fmt::Display) -> Self {
        Self::new(status, format!("cannot read {}: {reason}", path.display()))
    }
}

/// A user's text, shortened and without control characters, for a message.
pub(super) fn excerpt(text: &str) -> String {
    const LENGTH: usize = 120;
    let start: String = text.chars().take(LENGTH).collect();
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    start.replace(char::is_control, "?") + ellipsis
}

/// Where a value came from. It displays as the start of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The environment or a call, for which no location is printed.
    Process,
    File {
        path: PathBuf,
        line: usize,
    },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process => Ok(()),
            Self::File { path, line } => write!(f, "{}:{line}: ", path.display()),
        }
    }
}
