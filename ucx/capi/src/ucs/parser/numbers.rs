//! Settings that are numbers.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use ucx_abi::ucs_status_t;

use super::value::{copy, scan, show};
use crate::ucs::string::{AUTO, parse_size, show_size};

fn parse_int(text: &str) -> Option<c_int> {
    match text.strip_prefix("0x") {
        Some(digits) => c_int::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn parse_count(text: &str) -> Option<usize> {
    match text {
        "inf" | "-1" => Some(usize::MAX),
        "auto" => Some(AUTO),
        _ => text.parse().ok(),
    }
}

fn show_count(value: usize) -> String {
    if value < AUTO {
        value.to_string()
    } else {
        show_size(value)
    }
}

/// Reads an `int`, in decimal or after `0x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_int(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, parse_int) }
}

/// Writes an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_int(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, |value: c_int| value.to_string()) }
}

/// Copies an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_int(
    src: *const c_void,
    dest: *mut c_void,
    _arg: *const c_void,
) -> ucs_status_t {
    unsafe { copy::<c_int>(src, dest) }
}

/// Reads an `unsigned`, or `inf` for the largest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_uint(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe {
        scan(buf, dest, |text| match text {
            "inf" | "-1" => Some(c_uint::MAX),
            _ => text.parse().ok(),
        })
    }
}

/// Writes an `unsigned`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_uint(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe {
        show(buf, max, src, |value| match value {
            c_uint::MAX => "inf".to_owned(),
            _ => value.to_string(),
        })
    }
}

/// Copies an `unsigned`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_uint(
    src: *const c_void,
    dest: *mut c_void,
    _arg: *const c_void,
) -> ucs_status_t {
    unsafe { copy::<c_uint>(src, dest) }
}

/// Reads an `unsigned long`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ulong(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe {
        scan(buf, dest, |text| match text {
            "-1" => Some(c_ulong::MAX),
            _ => text.parse().ok(),
        })
    }
}

/// Writes an `unsigned long`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_ulong(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, |value: c_ulong| value.to_string()) }
}

/// Copies an `unsigned long` or a `size_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_ulong(
    src: *const c_void,
    dest: *mut c_void,
    _arg: *const c_void,
) -> ucs_status_t {
    unsafe { copy::<c_ulong>(src, dest) }
}

/// Reads an `unsigned long`, `inf` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ulunits(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, parse_count) }
}

/// Writes one of those.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_ulunits(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, show_count) }
}

/// Reads a `size_t` such as `4K`, `inf` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_memunits(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, parse_size) }
}

/// Writes one of those.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_memunits(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, show_size) }
}

/// Reads a `double`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_double(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, |text| text.parse::<f64>().ok()) }
}

/// Writes a `double`, to three places.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_double(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // Upstream's three decimals, unless the text would then read back as another number.
    let text = |value: f64| match format!("{value:.3}") {
        short if short.parse() == Ok(value) => short,
        _ => value.to_string(),
    };
    unsafe { show(buf, max, src, text) }
}

/// Copies a `double`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_double(
    src: *const c_void,
    dest: *mut c_void,
    _arg: *const c_void,
) -> ucs_status_t {
    unsafe { copy::<f64>(src, dest) }
}
