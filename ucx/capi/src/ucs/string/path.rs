//! Paths.

use std::ffi::{c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use ucx_abi::{UCS_OK, ucs_status_t};

use crate::convert::{allocated, required, store};
use crate::result::status;
use crate::ucs::text::{bytes, fill, lossy, path};

const PATH_MAX: usize = libc::PATH_MAX as usize;

unsafe extern "C" {
    /// Allocates as `ucs_string_alloc_path_buffer` does, and formats a path there.
    pub fn ucs_string_alloc_formatted_path(
        buffer_p: *mut *mut c_char,
        name: *const c_char,
        fmt: *const c_char,
        ...
    ) -> ucs_status_t;
}

/// Writes a path, after the current directory if it is relative.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_expand_path(given: *const c_char, fullpath: *mut c_char, max: usize) {
    let full = std::env::current_dir()
        .unwrap_or_default()
        .join(unsafe { path(given) });
    unsafe { fill(fullpath, max, full.as_os_str().as_bytes()) };
}

/// Writes a file's name with `%p` and its like filled in, as for `UCX_LOG_FILE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_fill_filename_template(
    tmpl: *const c_char,
    buf: *mut c_char,
    max: usize,
) {
    unsafe { fill(buf, max, ucx_ucs::destination::substitute(&lossy(tmpl))) };
}

/// Does `dirname` that many times, in place, and returns `given`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_dirname(given: *mut c_char, num_layers: c_int) -> *mut c_char {
    let layers = usize::try_from(num_layers).unwrap_or(0);
    // SAFETY: the result is no longer than the path, unless that is empty and so stays.
    unsafe {
        let kept = path(given).ancestors().take(layers + 1).last();
        match kept.map_or(0, |kept| kept.as_os_str().len()) {
            0 => _ = fill(given, bytes(given).len() + 1, "."),
            length => given.add(length).write(0),
        }
    }
    given
}

fn parts(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

/// The length of the whole components that two paths start with in common: 4 for `/sys/ab` and
/// `/sys/ac`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_path_common_parent_length(
    path1: *const c_char,
    path2: *const c_char,
) -> usize {
    let pairs = unsafe { parts(bytes(path1)).zip(parts(bytes(path2))) };
    let common = pairs.take_while(|(one, other)| one == other);
    common
        .map(|(part, _)| part.len() + 1)
        .sum::<usize>()
        .saturating_sub(1)
}

/// Writes those components. `common_path` has room for the shorter path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_path_get_common_parent(
    path1: *const c_char,
    path2: *const c_char,
    common_path: *mut c_char,
) {
    unsafe {
        let common = bytes(path1)[..ucs_path_common_parent_length(path1, path2)].to_vec();
        fill(common_path, common.len() + 1, common);
    }
}

/// How many components the two paths have after those.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_path_calc_distance(
    path1: *const c_char,
    path2: *const c_char,
) -> usize {
    let common = unsafe { ucs_path_common_parent_length(path1, path2) };
    let count = |path| {
        parts(unsafe { &bytes(path)[common..] })
            .filter(|it| !it.is_empty())
            .count()
    };
    count(path1) + count(path2)
}

/// Allocates `PATH_MAX` bytes, for `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_alloc_path_buffer(
    buffer_p: *mut *mut c_char,
    _name: *const c_char,
) -> ucs_status_t {
    status(|| unsafe {
        required(buffer_p)?;
        allocated(libc::calloc(1, PATH_MAX)).map(|buffer| buffer_p.write(buffer))
    })
}

/// The same, and puts there the directory of a path, to which it points `*dir_p`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_alloc_path_buffer_and_get_dirname(
    buffer_p: *mut *mut c_char,
    name: *const c_char,
    given: *const c_char,
    dir_p: *mut *const c_char,
) -> ucs_status_t {
    unsafe {
        let outcome = ucs_string_alloc_path_buffer(buffer_p, name);
        if outcome == UCS_OK {
            store(
                dir_p,
                ucs_dirname(fill(*buffer_p, PATH_MAX, bytes(given)), 1),
            );
        }
        outcome
    }
}
