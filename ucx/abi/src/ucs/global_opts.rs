//! The options of the whole process.

use core::ffi::{c_char, c_int};

use super::ucs_log_component_config_t;

/// The options that the logging macros read. It is as large as upstream's, whose other fields
/// mean nothing here.
#[repr(C)]
pub struct ucs_global_opts_t {
    /// The level and the name of the library's own messages.
    pub log_component: ucs_log_component_config_t,
    /// Zeroes.
    pub reserved_before: [u64; 5],
    /// Non-zero makes `ucs_print` print.
    pub log_print_enable: c_int,
    /// Zeroes.
    pub reserved_after: [c_char; 372],
}
