//! Settings that are text, or a choice of words in either case.

use std::ffi::{c_char, c_int, c_uint, c_void};

use ucx_abi::{
    UCS_AUTO, UCS_CONFIG_AUTO, UCS_NO, UCS_TRY, UCS_YES, ucs_log_component_config_t, ucs_status_t,
    ucs_string_buffer_t,
};

use super::value::{copy, scan, show};
use crate::result::status;
use crate::ucs::text::{bytes, duplicate, fill, flag_names, lossy, names};

fn parse_bool(text: &str) -> Option<c_uint> {
    match text {
        "y" | "yes" | "on" | "1" => Some(UCS_YES),
        "n" | "no" | "off" | "0" => Some(UCS_NO),
        _ => None,
    }
}

fn parse_ternary(text: &str) -> Option<c_uint> {
    parse_bool(text).or(matches!(text, "try" | "maybe").then_some(UCS_TRY))
}

fn word<Word: AsRef<str>>(words: &[Word], value: c_uint) -> String {
    words
        .get(value as usize)
        .map_or(value.to_string(), |word| word.as_ref().to_owned())
}

fn position<Word: AsRef<str>>(words: &[Word], text: &str) -> Option<c_uint> {
    let index = words
        .iter()
        .position(|word| word.as_ref().eq_ignore_ascii_case(text.trim()))?;
    Some(index as c_uint)
}

fn parse_bitmap<Word: AsRef<str>>(words: &[Word], text: &str) -> Option<u64> {
    let mut items = text.split(',').filter(|item| !item.trim().is_empty());
    items.try_fold(0, |bits, item| {
        Some(bits | 1_u64.checked_shl(position(words, item)?)?)
    })
}

/// Reads a `char *`, which owns a copy of the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_string(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, |_| duplicate(bytes(buf)).ok()) }
}

/// Writes a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_string(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, |text| bytes(text)) }
}

/// Copies a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_string(
    src: *const c_void,
    dest: *mut c_void,
    _arg: *const c_void,
) -> ucs_status_t {
    status(|| unsafe { duplicate(bytes(*src.cast())).map(|copy| *dest.cast() = copy) })
}

/// Frees a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_string(ptr: *mut c_void, _arg: *const c_void) {
    // SAFETY: the table gives the setting this type, so the string came from `malloc`.
    unsafe { libc::free(ptr.cast::<*mut c_void>().replace(std::ptr::null_mut())) }
}

/// Reads an `int` from `y`, `yes`, `on` or `1`, or their opposites.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_bool(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, parse_bool) }
}

/// Writes `y` or `n`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_bool(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe {
        show(
            buf,
            max,
            src,
            |value: c_int| if value == 0 { "n" } else { "y" },
        )
    }
}

/// Reads a `ucs_ternary_auto_value_t` from those, or from `try`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ternary(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, parse_ternary) }
}

/// The same, or from `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ternary_auto(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe {
        scan(buf, dest, |text| {
            parse_ternary(text).or((text == "auto").then_some(UCS_AUTO))
        })
    }
}

/// Writes a `ucs_ternary_auto_value_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_ternary_auto(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe {
        show(buf, max, src, |value| {
            word(&["n", "y", "try", "auto"], value)
        })
    }
}

/// Reads a `ucs_on_off_auto_value_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_on_off_auto(
    buf: *const c_char,
    dest: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe {
        scan(buf, dest, |text| {
            parse_bool(text).or(matches!(text, "auto" | "try" | "maybe").then_some(UCS_CONFIG_AUTO))
        })
    }
}

/// Writes a `ucs_on_off_auto_value_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_on_off_auto(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    _arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, |value| word(&["off", "on", "auto"], value)) }
}

/// Reads an `unsigned`: the index of a name in `arg`, a list that ends with a null pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_enum(
    buf: *const c_char,
    dest: *mut c_void,
    arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, |text| position(&names(arg.cast()), text)) }
}

/// Writes the name with that index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_enum(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, |value| word(&names(arg.cast()), value)) }
}

/// Writes all the names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_enum(buf: *mut c_char, max: usize, arg: *const c_void) {
    unsafe {
        fill(buf, max, format!("[{}]", names(arg.cast()).join("|")));
    }
}

/// Reads a `uint64_t` with a bit for each of several such names, between commas.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_bitmap(
    buf: *const c_char,
    dest: *mut c_void,
    arg: *const c_void,
) -> c_int {
    unsafe { scan(buf, dest, |text| parse_bitmap(&names(arg.cast()), text)) }
}

/// Writes the names of those bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_bitmap(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    arg: *const c_void,
) -> c_int {
    unsafe { show(buf, max, src, |bits| flag_names(bits, &names(arg.cast()))) }
}

/// Writes the syntax of that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_bitmap(buf: *mut c_char, max: usize, arg: *const c_void) {
    unsafe {
        fill(
            buf,
            max,
            format!("comma-separated list of: [{}]", names(arg.cast()).join("|")),
        );
    }
}

/// Copies a `ucs_log_component_config_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_log_comp(
    src: *const c_void,
    dest: *mut c_void,
    _arg: *const c_void,
) -> ucs_status_t {
    unsafe { copy::<ucs_log_component_config_t>(src, dest) }
}

/// Writes `arg`, which is the syntax as a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_generic(buf: *mut c_char, max: usize, arg: *const c_void) {
    unsafe {
        fill(buf, max, &*lossy(arg.cast()));
    }
}

/// For a type whose values own nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_config_release_nop(_ptr: *mut c_void, _arg: *const c_void) {}

/// For a type that adds nothing to a setting's help.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_config_doc_nop(_strb: *mut ucs_string_buffer_t, _arg: *const c_void) {}
