//! The `ucx.conf` format: `UCX_NAME=value` lines, comments, and `[sections]` with conditions.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::error::Origin;
use super::machine::{self, Fact};
use super::source::Assignment;
use super::{ConfigError, closest, names};
use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The assignments of a file that apply to this machine. The file need not exist.
pub(super) fn read(path: &Path) -> Result<Vec<Assignment>, ConfigError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            let reason = format!("{error}; raise the limit with `ulimit -n`");
            Err(ConfigError::bad_file(path, Error::Io, reason))
        }
        Err(error) => Err(ConfigError::bad_file(path, Error::Io, error)),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            let reason = "it is larger than the limit of 1 MiB";
            Err(ConfigError::bad_file(path, Error::ExceedsLimit, reason))
        }
        Ok(_) if bytes.contains(&0) => {
            let reason = "it is binary or UTF-16; save it as UTF-8";
            Err(ConfigError::bad_file(path, Error::InvalidParam, reason))
        }
        // A comment may be in any encoding. A value that is not UTF-8 is refused later.
        Ok(_) => parse(path, &String::from_utf8_lossy(&bytes)),
    }
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<Assignment>, ConfigError> {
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
            }),
            Line::Blank | Line::Assignment { .. } => {}
        }
    }
    Ok(assignments)
}

enum Line<'a> {
    Blank,
    Section,
    Condition(Fact, &'a str),
    Assignment { variable: String, value: &'a str },
}

/// Classifies a trimmed line, or says how to repair it.
fn parse_line(line: &str) -> Result<Line<'_>, String> {
    let bare = without_comment(line);
    if bare.is_empty() || bare.starts_with(['#', ';']) {
        return Ok(Line::Blank);
    }
    if bare.starts_with('[') && line.contains(']') {
        return Ok(Line::Section);
    }
    let malformed = || "expected UCX_NAME=value, [section] or # comment".to_owned();
    let (key, _) = bare.split_once(['=', ':']).ok_or_else(malformed)?;
    let value = unquote(&line[key.len() + 1..]).ok_or("close the quotes at the value's end")?;
    let words: Vec<_> = key.split_whitespace().collect();
    let key = words.join(" ").to_ascii_uppercase();
    if let Some(&(_, fact)) = machine::KEYS.iter().find(|(known, _)| *known == key) {
        return Ok(Line::Condition(fact, value));
    }
    if words.len() == 1 && (key.starts_with("UCX_") || key.contains("_UCX_")) {
        let variable = key;
        return Ok(Line::Assignment { variable, value });
    }
    // Passing over a key that may be a condition would apply its section to every machine.
    let name = key.trim_start_matches("EXPORT UCX_");
    if names::settings(name).next().is_some() || names::is_upstream(name) {
        return Err(format!("start the line with UCX_{name}"));
    }
    Err(match closest(&key, machine::KEYS.map(|(key, _)| key)) {
        Some(condition) => format!("did you mean \"{}\"?", condition.to_ascii_lowercase()),
        None => malformed(),
    })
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
