//! Copying and formatting strings.

mod path;

use std::ffi::{c_char, c_int, c_void};

use ucx_abi::{ucs_status_t, ucs_string_buffer_t, va_list};
use ucx_ucs::Error;
use ucx_ucs::config::Size;

pub use self::path::*;
use super::string_buffer::{append, ucs_string_buffer_cstr};
use super::text::{self, WHITE_SPACE, bytes, fill, flag_names, lossy, name_table, names, set_bits};
use crate::convert::store;
use crate::result::status;

/// What C has for a size that the library is to choose.
pub(super) const AUTO: usize = usize::MAX - 1;

pub(super) fn show_size(value: usize) -> String {
    let size = if value == AUTO {
        Size::Auto
    } else {
        Size::Bytes(value)
    };
    size.to_string()
}

pub(super) fn parse_size(text: &str) -> Option<usize> {
    Some(text.trim().parse::<Size>().ok()?.or(AUTO))
}

unsafe extern "C" {
    /// Like `snprintf`.
    pub fn ucs_snprintf_safe(buf: *mut c_char, size: usize, fmt: *const c_char, ...);

    /// Like `vsnprintf`.
    pub fn ucs_vsnprintf_safe(buf: *mut c_char, size: usize, fmt: *const c_char, ap: va_list);

    /// Does `strsep` once for each of the `count` further arguments, and stores each token, or null,
    /// in that `char **`. Returns the rest of the string, or null.
    pub fn ucs_string_split(
        str: *mut c_char,
        delim: *const c_char,
        count: c_int,
        ...
    ) -> *mut c_char;

    /// Like `snprintf`, and fills the rest of the buffer with zeroes.
    pub fn ucs_snprintf_zero(buf: *mut c_char, size: usize, fmt: *const c_char, ...);
}

/// Copies at most `len - 1` characters and a terminator, and returns `dst`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strncpy_safe(
    dst: *mut c_char,
    src: *const c_char,
    len: usize,
) -> *mut c_char {
    if len > 0 {
        // SAFETY: the source is read no further than its end or `len`, which `dst` has room for.
        unsafe {
            let length = libc::strnlen(src, len - 1);
            dst.copy_from(src, length);
            dst.add(length).write(0);
        }
    }
    dst
}

/// The same, and fills the rest of the buffer with zeroes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strncpy_zero(dest: *mut c_char, src: *const c_char, max: usize) {
    if max > 0 {
        unsafe { libc::strncpy(dest, src, max - 1).add(max - 1).write(0) };
    }
}

/// Writes a size as in `4K`, `inf` or `auto`, and returns `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_to_str(
    value: usize,
    buf: *mut c_char,
    max: usize,
) -> *mut c_char {
    unsafe { fill(buf, max, show_size(value)) }
}

/// Writes two sizes as in `1K..4K`, or one if they are equal, and returns `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_range_str(
    range_start: usize,
    range_end: usize,
    buf: *mut c_char,
    max: usize,
) -> *const c_char {
    let mut ends = vec![show_size(range_start), show_size(range_end)];
    ends.dedup();
    unsafe { fill(buf, max, ends.join("..")) }
}

/// Reads a size such as `4K`, `inf` or `auto` into the `size_t` at `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_str_to_memunits(
    buf: *const c_char,
    dest: *mut c_void,
) -> ucs_status_t {
    status(|| unsafe {
        store(
            dest.cast(),
            parse_size(&lossy(buf)).ok_or(Error::InvalidParam)?,
        );
        Ok(())
    })
}

/// Writes the names of the bits that are set, between commas, and returns `str`. The table of
/// names ends with a null pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_flags_str(
    str: *mut c_char,
    max: usize,
    flags: u64,
    str_table: *mut *const c_char,
) -> *const c_char {
    unsafe { fill(str, max, flag_names(flags, &names(str_table))) }
}

/// The index of a string in a list that ends with a null pointer, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_find_in_list(
    str: *const c_char,
    string_list: *mut *const c_char,
    case_sensitive: c_int,
) -> isize {
    let (wanted, list) = unsafe { (lossy(str), names(string_list)) };
    let found = list.iter().position(|name| match case_sensitive {
        0 => name.eq_ignore_ascii_case(&wanted),
        _ => *name == wanted,
    });
    found.map_or(-1, |index| index as isize)
}

/// The suffix of each power of 1024, from none, and a null pointer.
#[unsafe(no_mangle)]
pub static mut ucs_memunits_suffixes: [*const c_char; 8] = {
    let mut table = name_table(&[c"", c"K", c"M", c"G", c"T", c"P", c"E"]);
    table[0] = c"".as_ptr();
    table
};

/// The number of bytes that `B`, `K`, `M`, `G` or `T` stands for, and else 0.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_string_quantity_prefix_value(prefix: c_char) -> usize {
    let power = b"BKMGT".iter().position(|&it| [it] == prefix.to_ne_bytes());
    (power.and_then(|power| 1024_usize.checked_pow(power as u32))).unwrap_or(0)
}

/// A number whose bytes are the first seven of a string, and then zeroes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_to_id(str: *const c_char) -> u64 {
    let mut id = 0_u64;
    // SAFETY: the number has that size.
    unsafe { fill((&raw mut id).cast(), size_of::<u64>(), bytes(str)) };
    id
}

/// Ends a string before its trailing white space, and returns where its leading white space ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strtrim(str: *mut c_char) -> *mut c_char {
    // SAFETY: both offsets are within the string.
    unsafe {
        let is_kept = |byte: &u8| !WHITE_SPACE.contains(byte);
        let end = bytes(str)
            .iter()
            .rposition(is_kept)
            .map_or(0, |last| last + 1);
        str.add(end).write(0);
        str.add(bytes(str).iter().position(is_kept).unwrap_or(0))
    }
}

/// How often a character is in a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_count_char(str: *const c_char, c: c_char) -> usize {
    let all = unsafe { bytes(str) }.iter();
    all.filter(|&&byte| [byte] == c.to_ne_bytes()).count()
}

/// How many characters two strings start with in common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_common_prefix_len(
    str1: *const c_char,
    str2: *const c_char,
) -> usize {
    let pairs = unsafe { bytes(str1).iter().zip(bytes(str2)) };
    pairs.take_while(|(one, other)| one == other).count()
}

/// Two digits for each byte, with a colon after every fourth and `per_line` bytes in a line.
pub(super) fn hex_pieces(data: &[u8], per_line: usize) -> impl Iterator<Item = String> {
    data.iter()
        .enumerate()
        .map(move |(index, byte)| match index {
            0 => format!("{byte:02x}"),
            _ if index % per_line.max(1) == 0 => format!("\n{byte:02x}"),
            _ if index % 4 == 0 => format!(":{byte:02x}"),
            _ => format!("{byte:02x}"),
        })
}

/// Writes as many bytes as fit in hexadecimal, as in `30313233:3435`, with `per_line` of them in a
/// line. Returns `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_str_dump_hex(
    data: *const c_void,
    length: usize,
    buf: *mut c_char,
    max: usize,
    per_line: usize,
) -> *const c_char {
    let mut used = 0;
    let fits = |piece: &String| {
        used += piece.len();
        used < max
    };
    let pieces = hex_pieces(unsafe { text::data(data, length) }, per_line);
    unsafe { fill(buf, max, pieces.take_while(fits).collect::<String>()) }
}

/// Adds the indexes of the bits that are set, as in `0, 2`, or `<none>`. Returns the buffer's text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mask_str(
    mask: u64,
    strb: Option<&mut ucs_string_buffer_t>,
) -> *const c_char {
    let indexes = Vec::from_iter(set_bits(mask).map(|bit| bit.to_string())).join(", ");
    let strb = strb.map(|strb| {
        unsafe {
            append(
                strb,
                if mask == 0 {
                    b"<none>"
                } else {
                    indexes.as_bytes()
                },
            )
        };
        &*strb
    });
    ucs_string_buffer_cstr(strb)
}
