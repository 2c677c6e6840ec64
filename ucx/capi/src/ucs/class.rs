//! What the macros for classes call.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ucx_abi::{ucs_class_t, ucs_status_t};

use super::log::report;

/// The class that all others derive from.
#[unsafe(no_mangle)]
pub static mut void_class: ucs_class_t = ucs_class_t {
    name: c"void".as_ptr(),
    size: 0,
    superclass: null_mut(),
    init: None,
    cleanup: None,
};

/// Runs an object's destructors, from its own class's up. Unless `limit` is negative, only the
/// topmost `limit` classes were constructed, `void` included, and the others are passed over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_class_call_cleanup_chain(
    cls: *mut ucs_class_t,
    obj: *mut c_void,
    limit: c_int,
) {
    unsafe {
        let chain = || std::iter::successors(cls.as_ref(), |class| class.superclass.as_ref());
        let built = usize::try_from(limit).unwrap_or(usize::MAX);
        let classes = chain().skip(chain().count().saturating_sub(built));
        classes
            .filter_map(|class| class.cleanup)
            .for_each(|cleanup| cleanup(obj));
    }
}

/// Allocates an object, without constructing it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_class_malloc(cls: *mut ucs_class_t) -> *mut c_void {
    unsafe { libc::malloc((*cls).size) }
}

/// Frees an object, without destroying it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_class_free(obj: *mut c_void) {
    unsafe { libc::free(obj) }
}

/// Logs an error unless a function that makes an object gave either success and one, or neither.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_class_check_new_func_result(status: ucs_status_t, obj: *mut c_void) {
    if (status == 0) == obj.is_null() {
        report!(
            error,
            "a constructor returned {status} and the object {obj:p}"
        );
    }
}

/// The constructor of `void`, which has nothing to do.
#[unsafe(no_mangle)]
pub extern "C" fn void_init(
    _object: *mut c_void,
    _myclass: *mut ucs_class_t,
    _init_count: *mut c_int,
) -> ucs_status_t {
    ucx_abi::UCS_OK
}
