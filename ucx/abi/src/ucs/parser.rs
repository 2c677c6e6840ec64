//! Tables that describe a client's own settings.

use core::ffi::{c_char, c_int, c_uint, c_void};

use super::{ucs_list_link_t, ucs_status_t, ucs_string_buffer_t};

/// The most elements that a list in a setting may have.
pub const UCS_CONFIG_ARRAY_MAX: usize = 128;

/// How to handle one type of value. Each function gets `arg` as its last argument.
#[doc(alias = "ucs_config_parser")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_config_parser_t {
    /// Parses text, and returns 1 if it is valid.
    pub read: Option<
        unsafe extern "C" fn(buf: *const c_char, dest: *mut c_void, arg: *const c_void) -> c_int,
    >,
    /// Prints a value, and returns 0 if it cannot. It is null for a table within a table.
    pub write: Option<
        unsafe extern "C" fn(
            buf: *mut c_char,
            max: usize,
            src: *const c_void,
            arg: *const c_void,
        ) -> c_int,
    >,
    /// Copies a value, with whatever it owns.
    pub clone: Option<
        unsafe extern "C" fn(
            src: *const c_void,
            dest: *mut c_void,
            arg: *const c_void,
        ) -> ucs_status_t,
    >,
    /// Frees what a value owns.
    pub release: Option<unsafe extern "C" fn(ptr: *mut c_void, arg: *const c_void)>,
    /// Prints the syntax.
    pub help: Option<unsafe extern "C" fn(buf: *mut c_char, max: usize, arg: *const c_void)>,
    /// Adds to a setting's help.
    pub doc: Option<unsafe extern "C" fn(strb: *mut ucs_string_buffer_t, arg: *const c_void)>,
    /// Whatever the type needs, such as the names of an enumeration.
    pub arg: *const c_void,
}

/// The elements of a list.
#[doc(alias = "ucs_config_array")]
#[repr(C)]
pub struct ucs_config_array_t {
    /// The size of one.
    pub elem_size: usize,
    /// Its type.
    pub parser: ucs_config_parser_t,
}

/// One row of a table. The row after the last has no name.
#[doc(alias = "ucs_config_field")]
#[repr(C)]
pub struct ucs_config_field_t {
    /// The end of the variable's name; for a table within a table, the prefix of its rows.
    pub name: *const c_char,
    /// The default. It is null in a row that only gives another name to a setting.
    pub dfl_value: *const c_char,
    /// The help.
    pub doc: *const c_char,
    /// Where the value is in the structure, or `UCS_CONFIG_DEPRECATED_FIELD_OFFSET`.
    pub offset: usize,
    /// Its type.
    pub parser: ucs_config_parser_t,
}

c_enum! {
    /// The state of a table.
    typedef enum: c_uint {
        /// `ucs_config_parser_fill_opts` has read it.
        UCS_CONFIG_TABLE_FLAG_LOADED = 1 << 0,
    } ucs_config_table_flags_t;
}

/// A table, with what is needed to read it and to list it.
#[doc(alias = "ucs_config_global_list_entry")]
#[repr(C)]
pub struct ucs_config_global_list_entry_t {
    /// Its title.
    pub name: *const c_char,
    /// What comes before the name of each row, or null.
    pub prefix: *const c_char,
    /// The rows.
    pub table: *mut ucs_config_field_t,
    /// The size of the structure that holds the values.
    pub size: usize,
    /// Its place in a list of tables.
    pub list: ucs_list_link_t,
    /// A set of `ucs_config_table_flags_t`.
    pub flags: u8,
}

/// One key of a `UCS_CONFIG_TYPE_KEY_VALUE`.
#[repr(C)]
pub struct ucs_config_key_field_t {
    /// The key.
    pub name: *const c_char,
    /// Its help.
    pub doc: *const c_char,
    /// Where its value is, from the row's offset.
    pub offset: usize,
}

/// The `arg` of such a type.
#[repr(C)]
pub struct ucs_config_key_value_param_t {
    /// The type of each value.
    pub parser: ucs_config_parser_t,
    /// The keys, up to one without a name.
    pub keys: *const ucs_config_key_field_t,
}

/// The value of a `UCS_CONFIG_TYPE_RANGE_SPEC`.
#[doc(alias = "ucs_range_spec")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_range_spec_t {
    /// The lowest number.
    pub first: c_uint,
    /// The highest.
    pub last: c_uint,
}

/// The value of a `UCS_CONFIG_TYPE_BW_SPEC`.
#[doc(alias = "ucs_config_bw_spec")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_config_bw_spec_t {
    /// A device.
    pub name: *mut c_char,
    /// Its bytes a second.
    pub bw: f64,
}
