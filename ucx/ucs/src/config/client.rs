//! The rules of our values, for the tables of a client's own settings. `None` means a bad value.

use super::LogLevel;
use super::number::{is_infinite, parse_digits};
use super::value::Value;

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
