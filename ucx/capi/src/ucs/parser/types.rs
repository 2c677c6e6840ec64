//! The functions of `ucs_config_parser_t` for each type of value.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use ucx_abi::*;
use ucx_ucs::config::client::{boolean, unsigned};

use super::lists::{Elements, expand_ranges};
use super::tables::{change_table, copy_table, ucs_config_parser_release_opts};
use super::value::{copy, scan, show};
use crate::result::status;
use crate::ucs::string::{AUTO, parse_size, show_size};
use crate::ucs::text::{bytes, duplicate, fill, flag_names, lossy, names};

exports! {
    fn(buf: *const c_char, dest: *mut c_void, arg: *const c_void) -> c_int;

    /// Reads an `int`, in decimal or after `0x`.
    ucs_config_sscanf_int => scan(buf, dest, parse_int);
    /// Reads an `unsigned`, or `inf` for the largest.
    ucs_config_sscanf_uint => scan(buf, dest, |text| unsigned(text, c_uint::MAX));
    /// Reads an `unsigned long`, or `inf` for the largest.
    ucs_config_sscanf_ulong => scan(buf, dest, |text| unsigned(text, c_ulong::MAX));
    /// Reads an `unsigned long`, `inf` or `auto`.
    ucs_config_sscanf_ulunits => scan(buf, dest, parse_count);
    /// Reads a `size_t` such as `4K`, `inf` or `auto`.
    ucs_config_sscanf_memunits => scan(buf, dest, parse_size);
    /// Reads a `double`.
    ucs_config_sscanf_double => scan(buf, dest, |text| text.parse::<f64>().ok());
    /// Reads a `char *`, which owns a copy of the text.
    ucs_config_sscanf_string => scan(buf, dest, |_| duplicate(bytes(buf)).ok());
    /// Reads an `int` from `y`, `yes`, `on`, `true` or `1`, or their opposites.
    ucs_config_sscanf_bool => scan(buf, dest, |text| boolean(text).map(c_int::from));
    /// Reads a `ucs_ternary_auto_value_t` from a boolean, or from `try`.
    ucs_config_sscanf_ternary => scan(buf, dest, |text| parse_switch(text, UCS_TRY, None));
    /// Reads a `ucs_ternary_auto_value_t` from a boolean, `try` or `auto`.
    ucs_config_sscanf_ternary_auto =>
        scan(buf, dest, |text| parse_switch(text, UCS_TRY, Some(UCS_AUTO)));
    /// Reads a `ucs_on_off_auto_value_t`.
    ucs_config_sscanf_on_off_auto =>
        scan(buf, dest, |text| parse_switch(text, UCS_CONFIG_AUTO, Some(UCS_CONFIG_AUTO)));
    /// Reads an `unsigned`: the index of a name in `arg`, a list that ends with a null pointer.
    ucs_config_sscanf_enum => scan(buf, dest, |text| position(&names(arg.cast()), text));
    /// Reads a `uint64_t` with a bit for each of several names in `arg`, between commas.
    ucs_config_sscanf_bitmap => scan(buf, dest, |text| parse_bitmap(&names(arg.cast()), text));
    /// Reads at most `UCS_CONFIG_ARRAY_MAX` elements between commas, into a
    /// `UCS_CONFIG_ARRAY_FIELD`. For every list, `arg` is a `ucs_config_array_t`.
    ucs_config_sscanf_array => scan(buf, dest, |_| Elements::of(arg).read(bytes(buf), b','));
    /// The same between colons.
    ucs_config_sscanf_path_array => scan(buf, dest, |_| Elements::of(arg).read(bytes(buf), b':'));
    /// Reads a `ucs_config_allow_list_t`: `all`, a list, or `^` and a list of exceptions.
    ucs_config_sscanf_allow_list =>
        scan(buf, dest, |_| Elements::of(arg).read_allow_list(bytes(buf)));
    /// The same, where an item such as `mlx5_[0-3]` stands for one with each number.
    ucs_config_sscanf_allow_list_with_ranges => scan(buf, dest, |_| {
        Elements::of(arg).read_allow_list(expand_ranges(&lossy(buf))?.as_bytes())
    });
    /// Changes an inner table, which `arg` is, by `NAME=VALUE` pairs between semicolons.
    ucs_config_sscanf_table => change_table(dest, arg.cast(), &lossy(buf)).into();
}

exports! {
    fn(buf: *mut c_char, max: usize, src: *const c_void, arg: *const c_void) -> c_int;

    /// Writes an `int`.
    ucs_config_sprintf_int => show(buf, max, src, |value: c_int| value.to_string());
    /// Writes an `unsigned`, or `inf` for the largest.
    ucs_config_sprintf_uint => show(buf, max, src, show_uint);
    /// Writes an `unsigned long`.
    ucs_config_sprintf_ulong => show(buf, max, src, |value: c_ulong| value.to_string());
    /// Writes an `unsigned long`, `inf` or `auto`.
    ucs_config_sprintf_ulunits => show(buf, max, src, show_count);
    /// Writes a `size_t` as in `4K`, `inf` or `auto`.
    ucs_config_sprintf_memunits => show(buf, max, src, show_size);
    /// Writes a `double`, to three places unless it needs more.
    ucs_config_sprintf_double => show(buf, max, src, show_double);
    /// Writes a string.
    ucs_config_sprintf_string => show(buf, max, src, |text| bytes(text));
    /// Writes `y` or `n`.
    ucs_config_sprintf_bool => show(buf, max, src, |on: c_int| if on == 0 { "n" } else { "y" });
    /// Writes a `ucs_ternary_auto_value_t`.
    ucs_config_sprintf_ternary_auto =>
        show(buf, max, src, |value| word(&["n", "y", "try", "auto"], value));
    /// Writes a `ucs_on_off_auto_value_t`.
    ucs_config_sprintf_on_off_auto =>
        show(buf, max, src, |value| word(&["off", "on", "auto"], value));
    /// Writes the name that has this index in `arg`.
    ucs_config_sprintf_enum => show(buf, max, src, |value| word(&names(arg.cast()), value));
    /// Writes the names of the bits that are set.
    ucs_config_sprintf_bitmap => show(buf, max, src, |bits| flag_names(bits, &names(arg.cast())));
    /// Writes a list.
    ucs_config_sprintf_array => show(buf, max, src, |list| Elements::of(arg).text(list, b','));
    /// The same between colons.
    ucs_config_sprintf_path_array => show(buf, max, src, |list| Elements::of(arg).text(list, b':'));
    /// Writes a `ucs_config_allow_list_t`.
    ucs_config_sprintf_allow_list =>
        show(buf, max, src, |list| Elements::of(arg).allow_list_text(list));
}

exports! {
    fn(src: *const c_void, dest: *mut c_void, arg: *const c_void) -> ucs_status_t;

    /// Copies an `int`.
    ucs_config_clone_int => copy::<c_int>(src, dest);
    /// Copies an `unsigned`.
    ucs_config_clone_uint => copy::<c_uint>(src, dest);
    /// Copies an `unsigned long` or a `size_t`.
    ucs_config_clone_ulong => copy::<c_ulong>(src, dest);
    /// Copies a `double`.
    ucs_config_clone_double => copy::<f64>(src, dest);
    /// Copies a `ucs_log_component_config_t`.
    ucs_config_clone_log_comp => copy::<ucs_log_component_config_t>(src, dest);
    /// Copies a string.
    ucs_config_clone_string =>
        status(|| duplicate(bytes(*src.cast())).map(|copy| *dest.cast() = copy));
    /// Copies a list and its elements.
    ucs_config_clone_array =>
        status(|| Elements::of(arg).copy(*src.cast()).map(|copy| *dest.cast() = copy));
    /// Copies a `ucs_config_allow_list_t` and its elements.
    ucs_config_clone_allow_list => status(|| {
        let ucs_config_allow_list_t { array, mode } = *src.cast();
        *dest.cast() = ucs_config_allow_list_t { array: Elements::of(arg).copy(array)?, mode };
        Ok(())
    });
    /// Copies the structure of the table `arg`, with whatever its values own.
    ucs_config_clone_table => status(|| copy_table(src, dest, arg.cast()));
}

exports! {
    fn(ptr: *mut c_void, arg: *const c_void);

    /// For a type whose values own nothing.
    ucs_config_release_nop => ();
    /// Frees a string.
    ucs_config_release_string => libc::free(ptr.cast::<*mut c_void>().replace(std::ptr::null_mut()));
    /// Frees a list and its elements.
    ucs_config_release_array => Elements::of(arg).release(std::mem::take(&mut *ptr.cast()));
    /// Frees a `ucs_config_allow_list_t`, which starts with its list.
    ucs_config_release_allow_list => ucs_config_release_array(ptr, arg);
    /// Frees what the values of an inner table own.
    ucs_config_release_table => ucs_config_parser_release_opts(ptr, arg.cast_mut().cast());
}

exports! {
    fn(buf: *mut c_char, max: usize, arg: *const c_void);

    /// Writes `arg`, which is the syntax as a string.
    ucs_config_help_generic => help(buf, max, "", &lossy(arg.cast()));
    /// Writes all the names of an enumeration.
    ucs_config_help_enum => help(buf, max, "", &choices(&names(arg.cast())));
    /// Writes the syntax of a bitmap.
    ucs_config_help_bitmap => help(buf, max, LIST_OF, &choices(&names(arg.cast())));
    /// Writes the syntax of a list.
    ucs_config_help_array => help(buf, max, LIST_OF, &Elements::of(arg).syntax());
    /// Writes the syntax of a `ucs_config_allow_list_t`.
    ucs_config_help_allow_list => help(buf, max, ALLOW_LIST_OF, &Elements::of(arg).syntax());
    /// The same with ranges.
    ucs_config_help_allow_list_with_ranges =>
        help(buf, max, ALLOW_LIST_OF, &(Elements::of(arg).syntax() + ", with ranges as in a[0-3]"));
    /// Writes the syntax of a list of paths.
    ucs_config_help_path_array =>
        help(buf, max, "colon-separated list of: ", &Elements::of(arg).syntax());
    /// Writes `Table`.
    ucs_config_help_table => help(buf, max, "", "Table");
}

/// For a type that adds nothing to a setting's help.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_config_doc_nop(_strb: *mut ucs_string_buffer_t, _arg: *const c_void) {}

const LIST_OF: &str = "comma-separated list of: ";
const ALLOW_LIST_OF: &str = "all, or a comma-separated list (after ^, of exceptions) of: ";

/// # Safety
/// `buf` must have room for `max` bytes.
unsafe fn help(buf: *mut c_char, max: usize, start: &str, syntax: &str) {
    unsafe { fill(buf, max, format!("{start}{syntax}")) };
}

pub(super) fn choices(words: &[Cow<'_, str>]) -> String {
    format!("[{}]", words.join("|"))
}

fn parse_int(text: &str) -> Option<c_int> {
    match text.strip_prefix("0x") {
        Some(digits) => c_int::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn parse_count(text: &str) -> Option<usize> {
    unsigned(text, usize::MAX).or((text == "auto").then_some(AUTO))
}

/// A boolean, or the value that this type gives to `try` or to `auto`.
fn parse_switch(text: &str, on_try: c_uint, on_auto: Option<c_uint>) -> Option<c_uint> {
    match text {
        "try" | "maybe" => Some(on_try),
        "auto" => on_auto,
        _ => boolean(text).map(c_uint::from),
    }
}

pub(super) fn position(words: &[Cow<'_, str>], text: &str) -> Option<c_uint> {
    let is_it = |word: &Cow<'_, str>| word.eq_ignore_ascii_case(text.trim());
    Some(words.iter().position(is_it)? as c_uint)
}

fn parse_bitmap(words: &[Cow<'_, str>], text: &str) -> Option<u64> {
    let mut items = text.split(',').filter(|item| !item.trim().is_empty());
    items.try_fold(0, |bits, item| {
        Some(bits | 1_u64.checked_shl(position(words, item)?)?)
    })
}

pub(super) fn show_uint(value: c_uint) -> String {
    match value {
        c_uint::MAX => "inf".to_owned(),
        _ => value.to_string(),
    }
}

pub(crate) fn show_count(value: usize) -> String {
    match value {
        AUTO.. => show_size(value),
        _ => value.to_string(),
    }
}

/// Upstream's three decimals, unless the text would then read back as another number.
pub(super) fn show_double(value: f64) -> String {
    match format!("{value:.3}") {
        short if short.parse() == Ok(value) => short,
        _ => value.to_string(),
    }
}

fn word<Word: ToString>(words: &[Word], value: c_uint) -> String {
    let word = words.get(value as usize);
    word.map_or(value.to_string(), Word::to_string)
}
