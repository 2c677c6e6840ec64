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
    message: String,
}

impl ConfigError {
    /// The status to return through the C API.
    pub fn status(&self) -> Error {
        self.status
    }

    pub(super) fn unknown_name(name: &str) -> Self {
        Self {
            status: Error::NoElem,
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
        setting: &Setting,
        problem: Problem,
    ) -> Self {
        let explanation = problem.explain(setting.syntax);
        let value = excerpt(value);
        Self {
            status: Error::InvalidParam,
            message: format!("{origin}{variable}={value}: {explanation}"),
        }
    }

    pub(super) fn bad_line(origin: &Origin, line: &str, remedy: &str) -> Self {
        Self {
            status: Error::InvalidParam,
            message: format!("{origin}cannot understand \"{}\"; {remedy}", excerpt(line)),
        }
    }

    pub(super) fn bad_file(path: &Path, status: Error, reason: impl fmt::Display) -> Self {
        Self {
            status,
            message: format!("cannot read {}: {reason}", path.display()),
        }
    }
}

/// The start of a user's text, short and plain enough for one line of a message.
pub(super) fn excerpt(text: &str) -> String {
    const LENGTH: usize = 120;
    let start: String = text.chars().take(LENGTH).collect();
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    start.replace(char::is_control, "?") + ellipsis
}

/// Where a value came from. It displays as the start of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The environment or a call, where the variable's name says it all.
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
