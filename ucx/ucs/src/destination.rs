//! Where a report goes, as `UCX_STATS_DEST` and `UCX_MEMTRACK_DEST` name it.

use std::fs::File;
use std::io::{self, Write};
use std::time::SystemTime;

use crate::process;

/// A standard stream or a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// The file with this path.
    File(String),
}

impl Destination {
    /// `None` if the setting is empty.
    pub fn named(setting: &str) -> Option<Self> {
        Some(match setting.to_ascii_lowercase().as_str() {
            "" => return None,
            "stdout" => Self::Stdout,
            "stderr" => Self::Stderr,
            _ => Self::File(substitute(setting.strip_prefix("file:").unwrap_or(setting))),
        })
    }

    /// Writes in one call, so that the reports of several processes do not mix.
    pub fn append(&self, text: &str) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(text.as_bytes()),
            Self::Stderr => io::stderr().write_all(text.as_bytes()),
            Self::File(path) => append_to(path)?.write_all(text.as_bytes()),
        }
    }
}

/// Appending lets the ranks of a job share one file.
pub(crate) fn append_to(path: &str) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Fills in `%p` and its like. What is filled in is not looked at again.
pub fn substitute(template: &str) -> String {
    let user_id = || rustix::process::geteuid().as_raw().to_string();
    let mut parts = template.split('%');
    let mut path = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let fact = match part.chars().next() {
            Some('p') => Some(std::process::id().to_string()),
            Some('h') => Some(process::host_name()),
            Some('i') => Some(user_id()),
            // The variable could lead a privileged process into another directory.
            Some('u') if process::is_privileged() => Some(user_id()),
            Some('u') => std::env::var("USER").ok(),
            Some('e') => std::env::current_exe()
                .ok()
                .and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned())),
            Some('t') => (SystemTime::UNIX_EPOCH.elapsed().ok()).map(|t| t.as_secs().to_string()),
            _ => None,
        };
        path += &fact.map_or_else(|| format!("%{part}"), |fact| fact + &part[1..]);
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_marks_stay() {
        let pid = std::process::id();
        assert_eq!(substitute("%p-%z-%é-%"), format!("{pid}-%z-%é-%"));
    }
}
