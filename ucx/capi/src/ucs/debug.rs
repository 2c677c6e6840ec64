//! Signal handlers and memory checkers.

use std::ffi::{c_char, c_int, c_void};

use super::text::lossy;

/// Gives a signal back the action that it had before `UCX_HANDLE_ERRORS`, and never catches it again.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_debug_disable_signal(signum: c_int) {
    ucx_ucs::crash::leave_alone(signum);
}

/// Ends the process if it runs under AddressSanitizer, and any of these bytes may not be touched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_debug_asan_validate_address(
    ptr_name: *const c_char,
    address: *mut c_void,
    size: usize,
) {
    type FirstPoisoned = Option<unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void>;
    // SAFETY: the symbol is null or the sanitizer's function, which has this type.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"__asan_region_is_poisoned".as_ptr());
        let find = std::mem::transmute::<*mut c_void, FirstPoisoned>(symbol);
        if find.is_some_and(|find| !find(address, size).is_null()) {
            let text = format!("{} at {address:p} is not valid memory", lossy(ptr_name));
            super::log::die(file!(), line!(), &text);
        }
    }
}
