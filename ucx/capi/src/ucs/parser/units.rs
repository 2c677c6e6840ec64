//! Settings that are times, bandwidths, ranges, signals and other numbers with a notation.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::time::Duration;

use ucx_abi::*;
use ucx_ucs::config::client::{self, boolean, unsigned};

use super::types::{choices, position, show_double, show_uint};
use super::value::{copy, scan, show, without_comment};
use crate::result::status;
use crate::ucs::text::{bytes, duplicate, fill, lossy, names};
use crate::ucs_get_cpu_clocks_per_sec;

/// What C has for `auto` in each type.
const AUTO_DOUBLE: f64 = -2.0;
const AUTO_HEX: c_uint = 0xfffe;
const AUTO_TICKS: ucs_time_t = ucs_time_t::MAX - 1;

/// The prefix of each power of 1024.
const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];

exports! {
    fn(buf: *const c_char, dest: *mut c_void, arg: *const c_void) -> c_int;

    /// Reads an `int` from a boolean.
    ucs_config_sscanf_on_off => scan(buf, dest, |text| boolean(text).map(c_int::from));
    /// Reads a `double` above 0, or `auto`.
    ucs_config_sscanf_pos_double => scan(buf, dest, |text| {
        or_auto(text, AUTO_DOUBLE, text.parse().ok().filter(|&value| value > 0.0))
    });
    /// Reads an `unsigned` after `0x`, or `auto`.
    ucs_config_sscanf_hex => scan(buf, dest, |text| {
        let digits = text.strip_prefix("0x");
        or_auto(text, AUTO_HEX, digits.and_then(|digits| c_uint::from_str_radix(digits, 16).ok()))
    });
    /// Reads a number of bits, into an `unsigned` with that many set.
    ucs_config_sscanf_bitmask => scan(buf, dest, |text| {
        c_uint::try_from(1_u64.checked_shl(text.parse().ok()?)? - 1).ok()
    });
    /// Reads an `unsigned`, or a name in `arg` as `UCS_CONFIG_UINT_ENUM_INDEX` of its index.
    ucs_config_sscanf_uint_enum => scan(buf, dest, |text| {
        position(&names(arg.cast()), text).map(|index| !index).or(unsigned(text, c_uint::MAX))
    });
    /// Reads a `double` of seconds from a time such as `500ms`.
    ucs_config_sscanf_time => scan(buf, dest, |text| Some(seconds(client::time(text)?.0?)));
    /// Reads a `ucs_time_t` from such a time, `inf` or `auto`.
    ucs_config_sscanf_time_units => scan(buf, dest, |text| {
        let ticks = |time| (seconds(time) * ucs_get_cpu_clocks_per_sec()).round() as ucs_time_t;
        Some(client::time(text)?.0.map_or(AUTO_TICKS, ticks))
    });
    /// Reads a `double` of bytes a second from a bandwidth such as `10MBps` or `100Gb/s`, or `auto`.
    ucs_config_sscanf_bw => scan(buf, dest, |_| parse_bandwidth(&lossy(buf)));
    /// Reads a `ucs_config_bw_spec_t` from `DEVICE:BANDWIDTH`.
    ucs_config_sscanf_bw_spec => scan(buf, dest, |_| {
        let text = lossy(buf);
        let (name, bandwidth) = text.split_once(':')?;
        let bw = parse_bandwidth(bandwidth)?;
        Some(ucs_config_bw_spec_t { name: duplicate(name.as_bytes()).ok()?, bw })
    });
    /// Reads an `unsigned` from a signal's number, or its name with or without `SIG`.
    ucs_config_sscanf_signo => scan(buf, dest, client::signal);
    /// Reads a `ucs_range_spec_t` from `FIRST-LAST`, or from one number.
    ucs_config_sscanf_range_spec => scan(buf, dest, parse_range);
}

exports! {
    fn(buf: *mut c_char, max: usize, src: *const c_void, arg: *const c_void) -> c_int;

    /// Writes a `double`, or `auto`.
    ucs_config_sprintf_pos_double => show(buf, max, src, |value| unless_auto(value, AUTO_DOUBLE, show_double));
    /// Writes an `unsigned` after `0x`, or `auto`.
    ucs_config_sprintf_hex => show(buf, max, src, |value| unless_auto(value, AUTO_HEX, |it| format!("{it:#x}")));
    /// Writes how many bits of an `unsigned` are set.
    ucs_config_sprintf_bitmask => show(buf, max, src, |mask: c_uint| mask.count_ones().to_string());
    /// Writes an `unsigned`, or the name in `arg` that it stands for.
    ucs_config_sprintf_uint_enum => show(buf, max, src, |value: c_uint| {
        names(arg.cast()).get(!value as usize).map_or(show_uint(value), ToString::to_string)
    });
    /// Writes seconds as in `2000.00us`.
    ucs_config_sprintf_time => show(buf, max, src, show_time);
    /// Writes a `ucs_time_t` likewise, or as `inf` or `auto`.
    ucs_config_sprintf_time_units => show(buf, max, src, |ticks| match ticks {
        ucs_time_t::MAX => "inf".to_owned(),
        AUTO_TICKS => "auto".to_owned(),
        _ => show_time(ticks as f64 / ucs_get_cpu_clocks_per_sec()),
    });
    /// Writes a bandwidth as in `2560.00MBps`, or `auto`.
    ucs_config_sprintf_bw => show(buf, max, src, show_bandwidth);
    /// Writes a `ucs_config_bw_spec_t`.
    ucs_config_sprintf_bw_spec => show(buf, max, src, |spec: ucs_config_bw_spec_t| {
        format!("{}:{}", lossy(spec.name), show_bandwidth(spec.bw))
    });
    /// Writes a signal's name, or else its number.
    ucs_config_sprintf_signo => show(buf, max, src, client::signal_name);
    /// Writes a `ucs_range_spec_t`.
    ucs_config_sprintf_range_spec => show(buf, max, src, |ucs_range_spec_t { first, last }| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    });
}

exports! {
    fn(src: *const c_void, dest: *mut c_void, arg: *const c_void) -> ucs_status_t;

    /// Copies a `ucs_range_spec_t`.
    ucs_config_clone_range_spec => copy::<ucs_range_spec_t>(src, dest);
    /// Copies a `ucs_config_bw_spec_t` and its name.
    ucs_config_clone_bw_spec => status(|| {
        let ucs_config_bw_spec_t { name, bw } = *src.cast();
        duplicate(bytes(name)).map(|name| *dest.cast() = ucs_config_bw_spec_t { name, bw })
    });
}

/// Frees the name of a `ucs_config_bw_spec_t`, with which that starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_bw_spec(ptr: *mut c_void, arg: *const c_void) {
    unsafe { super::ucs_config_release_string(ptr, arg) }
}

/// Writes the syntax of a number that may have a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_uint_enum(
    buf: *mut c_char,
    max: usize,
    arg: *const c_void,
) {
    unsafe {
        fill(
            buf,
            max,
            format!("a number, or {}", choices(&names(arg.cast()))),
        )
    };
}

/// A size from a setting: `auto_size` for `auto`, and otherwise at most `max_size`.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_config_memunits_get(
    config_size: usize,
    auto_size: usize,
    max_size: usize,
) -> usize {
    match config_size {
        crate::ucs::string::AUTO => auto_size,
        size => size.min(max_size),
    }
}

fn or_auto<T>(text: &str, auto: T, parsed: Option<T>) -> Option<T> {
    parsed.or((text == "auto").then_some(auto))
}

fn unless_auto<T: PartialEq>(value: T, auto: T, show: impl FnOnce(T) -> String) -> String {
    if value == auto {
        "auto".to_owned()
    } else {
        show(value)
    }
}

fn seconds(time: Duration) -> f64 {
    if time == Duration::MAX {
        f64::INFINITY
    } else {
        time.as_secs_f64()
    }
}

/// Upstream's two decimals, unless those would lose nanoseconds.
fn show_time(seconds: f64) -> String {
    match (seconds * 1e9).round() {
        f64::INFINITY => "inf".to_owned(),
        nanoseconds if nanoseconds % 10.0 == 0.0 => format!("{:.2}us", nanoseconds / 1e3),
        nanoseconds => format!("{:.3}us", nanoseconds / 1e3),
    }
}

pub(super) fn parse_range(text: &str) -> Option<ucs_range_spec_t> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first <= last).then_some(ucs_range_spec_t { first, last })
}

fn parse_bandwidth(text: &str) -> Option<f64> {
    let text = without_comment(text);
    if text.eq_ignore_ascii_case("auto") {
        return Some(AUTO_DOUBLE);
    }
    let amount = ["ps", "/s", "s"]
        .iter()
        .find_map(|time| text.strip_suffix(time))?;
    let in_bits = || Some((amount.strip_suffix('b')?, 1.0 / 8.0));
    let (amount, unit) = amount
        .strip_suffix('B')
        .map(|it| (it, 1.0))
        .or_else(in_bits)?;
    let amount = amount.to_ascii_uppercase();
    let with_prefix = |(power, prefix)| Some((amount.strip_suffix(prefix)?, power as i32));
    let (number, power) = PREFIXES
        .into_iter()
        .enumerate()
        .rev()
        .find_map(with_prefix)?;
    let number: f64 = number.trim().parse().ok().filter(|&number| number >= 0.0)?;
    Some(number * unit * 1024_f64.powi(power))
}

fn show_bandwidth(bandwidth: f64) -> String {
    /// A unit is used up to this amount.
    const MOST: f64 = 50_000.0;
    let in_unit = |power: usize| bandwidth / 1024_f64.powi(power as i32);
    let last = PREFIXES.len() - 1;
    let power = (0..last)
        .find(|&power| in_unit(power) <= MOST)
        .unwrap_or(last);
    unless_auto(bandwidth, AUTO_DOUBLE, |_| {
        format!("{:.2}{}Bps", in_unit(power), PREFIXES[power])
    })
}
