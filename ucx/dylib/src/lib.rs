//! Libraries that are opened at run time, so that no package depends on them, and tables of their
//! functions.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ptr::NonNull;

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

/// Why a library or one of its functions cannot be had.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// A library, which stays open until the process ends.
#[derive(Clone, Copy, Debug)]
pub struct Library(&'static unix::Library);

impl Library {
    /// The first of `files` that loads. Otherwise the most telling complaint.
    pub fn open(files: &[&str]) -> Result<Self, Error> {
        let mut broken = None;
        for file in files {
            match Self::with_flags(file.as_ref(), 0) {
                Ok(library) => return Ok(library),
                Err(why) if why.starts_with(&format!("{file}: cannot open")) => {}
                Err(why) => broken = broken.or(Some(why)),
            }
        }
        let names = Vec::from_iter(files.iter().copied().filter(|file| !file.contains('/')));
        Err(Error(broken.unwrap_or_else(|| {
            format!("cannot find {}", names.join(" or "))
        })))
    }

    /// The library at `path`. `None` unless the process has loaded it already.
    pub fn loaded(path: &OsStr) -> Option<Self> {
        Self::with_flags(path, libc::RTLD_NOLOAD).ok()
    }

    fn with_flags(file: &OsStr, flags: c_int) -> Result<Self, String> {
        // SAFETY: its initialisers are trusted as those of a linked library would be, and it is
        // never closed, so its finalisers run only at the exit.
        let library = unsafe { unix::Library::open(Some(file), RTLD_LAZY | RTLD_LOCAL | flags) };
        Ok(Self(Box::leak(Box::new(
            library.map_err(|why| why.to_string())?,
        ))))
    }

    /// The address of a symbol. `None` if the library and those that it needs lack it.
    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the symbol is taken only as an address.
        NonNull::new(*unsafe { self.0.get(name.to_bytes_with_nul()) }.ok()?)
    }
}

/// Defines a table of C functions, whose `from` looks them up with the function that it is given.
///
/// An entry is `symbol: signature;`, or `field = c"symbol" | c"another": signature;` where vendors
/// differ only in the name. Whoever writes it vouches for the signature. `from` fails if a function
/// is missing, unless the table is `#[optional]`: then each field is an `Option`.
#[macro_export]
macro_rules! functions {
    (#[optional] $visibility:vis struct $table:ident {
        $($field:ident: fn($($argument:ty),*) -> $result:ty;)*
    }) => {
        #[allow(non_snake_case)]
        $visibility struct $table {
            $($visibility $field: Option<unsafe extern "C" fn($($argument),*) -> $result>,)*
        }

        impl $table {
            $visibility fn from(find: impl Fn(&std::ffi::CStr) -> Option<std::ptr::NonNull<std::ffi::c_void>>) -> Self {
                Self { $($field: $crate::functions!(@find find, $field).ok(),)* }
            }
        }
    };
    ($visibility:vis struct $table:ident {
        $($field:ident $(= $($symbol:literal)|+)?: fn($($argument:ty),*) $(-> $result:ty)?;)*
    }) => {
        #[allow(non_snake_case)]
        $visibility struct $table {
            $($visibility $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            $visibility fn from(find: impl Fn(&std::ffi::CStr) -> Option<std::ptr::NonNull<std::ffi::c_void>>) -> Result<Self, $crate::Error> {
                Ok(Self { $($field: $crate::functions!(@find find, $field $($(, $symbol)+)?)?,)* })
            }
        }
    };
    (@find $find:ident, $field:ident) => {{
        let name = std::ffi::CStr::from_bytes_until_nul(concat!(stringify!($field), "\0").as_bytes());
        $crate::functions!(@find $find, $field, name.unwrap_or_default())
    }};
    (@find $find:ident, $field:ident, $($symbol:expr),+) => {
        // SAFETY: the field has the signature of these symbols.
        unsafe { $crate::function(&$find, &[$($symbol),+]) }
    };
}

/// The first of these functions that there is.
///
/// # Safety
/// `F` must be the type of a pointer to each of them.
pub unsafe fn function<F>(
    find: &impl Fn(&CStr) -> Option<NonNull<c_void>>,
    names: &[&CStr],
) -> Result<F, Error> {
    let Some(address) = names.iter().find_map(|name| find(name)) else {
        let names = Vec::from_iter(names.iter().map(|name| name.to_string_lossy()));
        return Err(Error(format!("the library lacks {}", names.join(" or "))));
    };
    // SAFETY: `F` is a function pointer of the right type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}
