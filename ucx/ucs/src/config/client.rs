//! The rules of our values, for the tables of a client's own settings. `None` means a bad value.

use std::time::Duration;

use super::number::{is_infinite, parse_digits};
use super::value::Value;
use super::{LogLevel, OrAuto, Signal};

/// Reads `y`, `yes`, `on`, `true` or `1`, or their opposites.
pub fn boolean(text: &str) -> Option<bool> {
    Value::parse(text).ok()
}

/// Reads a decimal or hexadecimal number that fits in `T`. `inf` and `-1` mean `max`.
pub fn unsigned<T: TryFrom<u64>>(text: &str, max: T) -> Option<T> {
    if is_infinite(text) {
        return Some(max);
    }
    parse_digits(text)?.try_into().ok()
}

/// Reads the name of a log level.
pub fn log_level(text: &str) -> Option<LogLevel> {
    Value::parse(text.trim()).ok()
}

/// Reads a time such as `500ms`, `inf` as [`Duration::MAX`], or `auto`.
pub fn time(text: &str) -> Option<OrAuto<Duration>> {
    Value::parse(text).ok()
}

/// Reads a signal's number, or its name with or without `SIG`.
pub fn signal(text: &str) -> Option<u32> {
    match Vec::<Signal>::parse(text).as_deref() {
        Ok([signal]) => Some(signal.0 as u32),
        _ => text.parse().ok(),
    }
}

/// A signal's name without `SIG`, or else its number.
pub fn signal_name(number: u32) -> String {
    match Signal(number as i32).name() {
        "" => number.to_string(),
        name => name.to_owned(),
    }
}
