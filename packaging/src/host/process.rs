//! Running other programs, with errors that say what was run.

use std::env;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use crate::host::interrupt;

/// Ways to run a command to its end.
pub trait Run {
    /// Runs with the output on the terminal, and fails unless the command succeeds.
    fn run(&mut self) -> Result<()>;

    /// Returns the standard output, trimmed. The standard error is shown only on failure.
    fn read(&mut self) -> Result<String>;

    /// Returns how it ended, with its standard output and then its standard error.
    fn capture(&mut self) -> Result<(ExitStatus, String)>;

    /// Whether the command can be started and succeeds. Its output is dropped.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        interrupt::check()?;
        let status = self.status().map_err(|error| start_error(self, error))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        interrupt::check()?;
        let Output {
            status,
            stdout,
            stderr,
        } = self.output().map_err(|error| start_error(self, error))?;
        ensure!(
            status.success(),
            "`{}` failed ({status}):\n{}",
            describe(self),
            String::from_utf8_lossy(&stderr).trim_end()
        );
        let text = String::from_utf8(stdout)
            .with_context(|| format!("the output of `{}` is not UTF-8", describe(self)))?;
        Ok(text.trim().to_owned())
    }

    fn capture(&mut self) -> Result<(ExitStatus, String)> {
        let output = self.output().map_err(|error| start_error(self, error))?;
        let printed = [output.stdout, output.stderr].concat();
        Ok((
            output.status,
            String::from_utf8_lossy(&printed).into_owned(),
        ))
    }

    fn succeeds(&mut self) -> bool {
        self.stdin(Stdio::null())
            .output()
            .is_ok_and(|output| output.status.success())
    }
}

/// Explains why `command` could not be started.
pub fn start_error(command: &Command, error: std::io::Error) -> anyhow::Error {
    let program = command.get_program().to_string_lossy();
    match error.kind() {
        ErrorKind::NotFound => anyhow!("`{program}` was not found; install it or add it to PATH"),
        _ => anyhow!("cannot start `{program}`: {error}"),
    }
}

/// Keeps the caller's `UCX_*` variables from `command`.
pub fn remove_settings(command: &mut Command) {
    let names = env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"UCX_")) {
        command.env_remove(name);
    }
}

/// The command line, as a shell would take it.
pub fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter();
    let quoted = words.chain(command.get_args()).map(shell_quote);
    quoted.collect::<Vec<_>>().join(" ")
}

/// `word` in a form that a POSIX shell reads as one literal word.
pub fn shell_quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Finds a program on `PATH`, or in the `sbin` directories that an ordinary user's `PATH` lacks.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(name))
        .find(|candidate| is_executable(candidate))
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether this process runs as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Tells the user which step comes next, in the manner of Cargo.
pub fn step(verb: &str, what: impl std::fmt::Display) {
    eprintln!("{verb:>12} {what}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_survive_a_shell() {
        for word in ["plain", "", "two words", "it's", "$HOME `id` \"x\" \\ ;*"] {
            let script = format!("printf '[%s]' {}", shell_quote(word));
            let echoed = Command::new("sh").args(["-c", &script]).read().unwrap();
            assert_eq!(echoed, format!("[{word}]"));
        }
    }

    #[test]
    fn failure_names_the_command_and_its_complaint() {
        let mut command = Command::new("sh");
        command.args(["-c", "printf 'no %s' luck >&2; exit 3"]);
        let message = command.read().unwrap_err().to_string();
        assert!(message.contains("sh -c") && message.contains("no luck"));
    }
}
