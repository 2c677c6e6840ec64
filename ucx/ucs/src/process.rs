//! Facts about this process.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The host's name, without its domain.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    name.split('.').next().unwrap_or_default().to_owned()
}

/// The size of a page. It never allocates, so a hook in the allocator may ask.
pub fn page_size() -> usize {
    // SAFETY: getauxval only reads the vector that the kernel gave the process.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// The file that holds this code: the shared library, or a program that links it statically.
pub fn library_path() -> Option<PathBuf> {
    let ours = object_at(library_path as *const c_void);
    // SAFETY: getauxval only reads the vector that the kernel gave the process.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    match (ours, program) {
        (Some(ours), Some(program))
            if ours.dli_fbase != program.dli_fbase && !ours.dli_fname.is_null() =>
        {
            // SAFETY: the loader's name for an object lives as long as the object, which is us.
            let name = unsafe { CStr::from_ptr(ours.dli_fname) };
            std::fs::canonicalize(OsStr::from_bytes(name.to_bytes())).ok()
        }
        // For the program itself the loader reports argv[0], which need not be a path.
        _ => std::env::current_exe().ok(),
    }
}

fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: dladdr never dereferences the address, and fills `info` when it returns non-zero.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_static_link_reports_the_program() {
        assert_eq!(super::library_path(), std::env::current_exe().ok());
    }
}
