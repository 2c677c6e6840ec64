//! The `ucx.conf` format: `UCX_NAME=value` lines, comments, and `[sections]` with conditions.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::error::{Origin, excerpt};
use super::machine::{self, Fact};
use super::source::Assignment;
use super::warning::{Kind, Warning};
use super::{ConfigError, closest, names};
use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The assignments of a file that apply to this machine. The file need not exist.
pub(super) fn read(
    path: &Path,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Assignment>, ConfigError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            let reason = format!("{error}; raise the limit with `ulimit -n`");
            Err(ConfigError::bad_file(path, Error::Io, reason))
        }
        // A passing fault would give the ranks of one job different settings.
        Err(error)
            if !matches!(
                error.raw_os_error(),
                Some(libc::EACCES | libc::EPERM | libc::EISDIR | libc::ENOTDIR | libc::ELOOP)
            ) =>
        {
            Err(ConfigError::bad_file(path, Error::Io, error))
        }
        Err(error) => {
            let cause = format!("{} is skipped: {error}", path.display());
            warnings.push(Warning::new(
                Kind::Skipped,
                cause,
                "make it a readable file",
            ));
            Ok(Vec::new())
        }
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            let reason = "it is larger than the limit of 1 MiB";
            Err(ConfigError::bad_file(path, Error::ExceedsLimit, reason))
        }
        Ok(_) if bytes.contains(&0) => {
            let reason = "it is binary or UTF-16; save it as UTF-8";
            Err(ConfigError::bad_file(path, Error::InvalidParam, reason))
        }
        // A comment may be in any encoding. A value that is not UTF-8 is refused later.
        Ok(_) => parse(path, &String::from_utf8_lossy(&bytes), warnings),
    }
}

pub(super) fn parse(
    path: &Path,
    text: &str,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Assignment>, ConfigError> {
    let mut assignments: Vec<Assignment> = Vec::new();
    // A condition that fails skips the rest of its section.
    let mut applies = true;
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let origin = || Origin::File {
            path: path.to_owned(),
            line: index + 1,
        };
        let line = line.trim_start_matches('\u{feff}').trim();
        match parse_line(line).map_err(|remedy| ConfigError::bad_line(&origin(), line, &remedy))? {
            Line::Section => applies = true,
            Line::Condition(fact, pattern) => applies &= machine::holds_here(fact, pattern),
            Line::Assignment { variable, value } if applies => assignments.push(Assignment {
                variable,
                value: value.to_owned(),
                origin: origin(),
                is_trusted: true,
            }),
            Line::Foreign(variable) => {
                let cause = format!("{}{} is not a setting", origin(), excerpt(&variable));
                warnings.push(Warning::new(
                    Kind::Unused,
                    cause,
                    "set it in the environment",
                ));
            }
            Line::Blank | Line::Assignment { .. } => {}
        }
    }
    Ok(assignments)
}

enum Line<'a> {
    Blank,
    Section,
    Condition(Fact, &'a str),
    Assignment {
        variable: String,
        value: &'a str,
    },
    /// Another program's variable.
    Foreign(String),
}

/// Classifies a trimmed line, or says how to repair it.
fn parse_line(line: &str) -> Result<Line<'_>, String> {
    let bare = without_comment(line);
    // Upstream's `ucx_info -f -a` prints `UCX_NAME (deprecated)`.
    let is_deprecated = bare.ends_with(" (deprecated)") && !bare.contains(['=', ':']);
    if bare.is_empty() || bare.starts_with(['#', ';']) || is_deprecated {
        return Ok(Line::Blank);
    }
    if bare.starts_with('[') && line.contains(']') {
        return Ok(Line::Section);
    }
    let malformed = || "expected UCX_NAME=value, [section] or # comment".to_owned();
    let (key, _) = bare.split_once(['=', ':']).ok_or_else(malformed)?;
    let value = unquote(&line[key.len() + 1..]).ok_or("close the quotes at the value's end")?;
    let mut words: Vec<_> = key.split_whitespace().collect();
    let is_exported = words.len() == 2 && words[0].eq_ignore_ascii_case("export");
    if is_exported {
        words.remove(0);
    }
    let key = words.join(" ").to_ascii_uppercase();
    if let Some(&(_, fact)) = machine::KEYS.iter().find(|(known, _)| *known == key) {
        return Ok(Line::Condition(fact, value));
    }
    if words.len() == 1 && (key.starts_with("UCX_") || key.contains("_UCX_")) {
        let variable = key;
        return Ok(Line::Assignment { variable, value });
    }
    if names::is_known(&key) {
        return Err(format!("start the line with UCX_{}", excerpt(&key)));
    }
    // Skipping a key that may be a condition would apply its section to every machine.
    match closest(&key, machine::KEYS.map(|(key, _)| key)) {
        Some(condition) => Err(format!(
            "did you mean \"{}\"?",
            condition.to_ascii_lowercase()
        )),
        None if is_exported || words.len() == 1 && key.contains('_') => Ok(Line::Foreign(key)),
        None => Err(malformed()),
    }
}

/// Cuts off a comment that follows white space.
fn without_comment(text: &str) -> &str {
    let mut marks = text.match_indices(['#', ';']).map(|(at, _)| &text[..at]);
    let before = marks.find(|before| before.ends_with(char::is_whitespace));
    before.unwrap_or(text).trim()
}

/// The value after an equals sign. Quotes keep a `#` in it from starting a comment.
fn unquote(text: &str) -> Option<&str> {
    let start = text.trim_start();
    let Some(quote) = start.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        return Some(without_comment(text));
    };
    let (value, rest) = start[1..].split_once(quote)?;
    without_comment(rest).is_empty().then_some(value)
}
