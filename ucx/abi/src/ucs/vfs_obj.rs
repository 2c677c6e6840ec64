//! A client's own virtual files.

use core::ffi::{c_char, c_int, c_void};

use crate::{ucs_status_t, ucs_string_buffer_t};

/// What a path leads to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ucs_vfs_path_info_t {
    /// The length of a file or a link, or the number of a directory's entries.
    pub size: usize,
    /// As in `struct stat`.
    pub mode: c_int,
}

callbacks! {
    /// Appends a file's text. It may run on the library's thread.
    fn ucs_vfs_file_read_cb_t(obj: *mut c_void, strb: *mut ucs_string_buffer_t, arg_ptr: *mut c_void, arg_u64: u64);
    /// Takes a file's new text, likewise.
    fn ucs_vfs_file_write_cb_t(obj: *mut c_void, buffer: *const c_char, size: usize, arg_ptr: *mut c_void, arg_u64: u64) -> ucs_status_t;
    /// Brings an object's files up to date, likewise.
    fn ucs_vfs_refresh_cb_t(obj: *mut c_void);
    /// Takes the name of a directory's entry.
    fn ucs_vfs_list_dir_cb_t(name: *const c_char, arg: *mut c_void);
}
