//! The driver's shared library.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;

/// A library that stays loaded.
#[derive(Clone, Copy, Debug)]
pub struct Library(NonNull<c_void>);

// SAFETY: the dynamic linker's handles belong to no thread.
unsafe impl Send for Library {}
// SAFETY: as for `Send`.
unsafe impl Sync for Library {}

impl Library {
    /// The application's own copy, whose file's name starts with `name`.
    pub(crate) fn loaded(name: &str) -> Option<Self> {
        Self::open(&ucx_module::path_of_loaded(name)?, libc::RTLD_NOLOAD).ok()
    }

    /// The first of `files` that loads. Otherwise the most telling complaint.
    pub(crate) fn load(files: &[&CStr]) -> Result<Self, String> {
        let mut broken = None;
        for file in files {
            match Self::open(file, 0) {
                Ok(library) => return Ok(library),
                Err(why)
                    if why.starts_with(&format!("{}: cannot open", file.to_string_lossy())) => {}
                Err(why) => broken = broken.or(Some(why)),
            }
        }
        let names = files.iter().map(|file| file.to_string_lossy());
        let names: Vec<_> = names.filter(|name| !name.contains('/')).collect();
        Err(broken.unwrap_or_else(|| format!("cannot find {}", names.join(" or "))))
    }

    fn open(file: &CStr, flags: c_int) -> Result<Self, String> {
        // SAFETY: the file is a GPU's driver, and after a failure `dlerror` gives null or a string.
        unsafe {
            let handle = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL | flags);
            NonNull::new(handle).map(Self).ok_or_else(|| {
                let why = NonNull::new(libc::dlerror()).map(|why| CStr::from_ptr(why.as_ptr()));
                why.unwrap_or_default().to_string_lossy().into_owned()
            })
        }
    }

    /// The address of a function.
    pub fn symbol(self, name: &CStr) -> Result<NonNull<c_void>, String> {
        // SAFETY: the handle is never closed.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
            .ok_or_else(|| format!("the driver is too old to have {}", name.to_string_lossy()))
    }
}
