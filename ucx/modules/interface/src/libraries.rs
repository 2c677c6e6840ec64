//! Asking which shared libraries the process has loaded, without touching the file system.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};

/// Whether a library is loaded whose file's name starts with `name`.
pub fn is_loaded(name: &str) -> bool {
    path_of_loaded(name).is_some()
}

/// The path of the first such library.
pub fn path_of_loaded(name: &str) -> Option<CString> {
    let mut found = None;
    visit(&mut |object| {
        if !object.dlpi_name.is_null() {
            // SAFETY: the loader keeps the name while it runs the callback.
            let path = unsafe { CStr::from_ptr(object.dlpi_name) };
            let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
            if file.is_some_and(|file| file.starts_with(name.as_bytes())) {
                found = Some(path.to_owned());
            }
        }
        found.is_some()
    });
    found
}

/// How many libraries have ever been loaded.
pub fn load_count() -> u64 {
    let mut count = 0;
    visit(&mut |object| {
        count = object.dlpi_adds;
        true
    });
    count
}

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

/// Shows `visitor` each loaded object, until it returns true.
fn visit(mut visitor: Visitor<'_>) {
    unsafe extern "C" fn each(object: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: `to` is the visitor below, and the loader passes a valid object.
        unsafe { (*to.cast::<Visitor<'_>>())(&*object) }.into()
    }
    // SAFETY: the callback and its argument agree, and neither is used after the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visitor).cast()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_found_by_the_start_of_its_files_name() {
        assert!(is_loaded("libc.so") && load_count() > 0);
        assert!(!is_loaded("ibc.so") && !is_loaded("libnothing.so"));
    }
}
