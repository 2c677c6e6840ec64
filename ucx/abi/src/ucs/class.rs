//! Structures with constructors, destructors and single inheritance.

use core::ffi::{c_char, c_void};

use super::ucs_status_t;

callbacks! {
    /// A constructor. Only the macros call it, by its real type.
    fn ucs_class_init_func_t(object: *mut c_void, variadic_rest: *mut c_void) -> ucs_status_t;

    /// A destructor, of one class's own part.
    fn ucs_class_cleanup_func_t(object: *mut c_void);
}

/// What is known of a class when the program runs.
pub type ucs_class_t = ucs_class;

/// What a `ucs_class_t` holds.
#[doc(alias = "struct ucs_class")]
#[repr(C)]
pub struct ucs_class {
    /// The name of its type.
    pub name: *const c_char,
    /// The size of an object.
    pub size: usize,
    /// The class that it derives from. Only `void_class` has none.
    pub superclass: *mut ucs_class_t,
    /// Its constructor.
    pub init: ucs_class_init_func_t,
    /// Its destructor.
    pub cleanup: ucs_class_cleanup_func_t,
}
