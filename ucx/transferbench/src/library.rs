//! Libraries that are opened at run time, so that the package depends on none of them.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

use anyhow::{Result, bail};

/// It stays open until the process ends.
#[derive(Clone, Copy)]
pub struct Library(NonNull<c_void>);

impl Library {
    /// The first of these that the dynamic linker finds.
    pub fn open(names: &[impl AsRef<str>]) -> Result<Self> {
        let mut first_cause = None;
        for name in names {
            let name = CString::new(name.as_ref())?;
            // SAFETY: the name is a C string.
            let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
            if let Some(handle) = NonNull::new(handle) {
                return Ok(Self(handle));
            }
            // SAFETY: after a failure there is a message, which lasts until this thread's next call.
            let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
            first_cause.get_or_insert_with(|| cause.to_string_lossy().into_owned());
        }
        bail!("{}", first_cause.unwrap_or_default())
    }

    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the library is open, and the name is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

/// Defines a table of a library's C functions, each as `field = c"symbol": signature;`. Where
/// vendors differ only in the symbol, `|` stands between theirs.
macro_rules! functions {
    ($visibility:vis struct $table:ident {
        $($field:ident = $($symbol:literal)|+: fn($($argument:ty),*) $(-> $result:ty)?;)*
    }) => {
        $visibility struct $table {
            $($visibility $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            #[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
            $visibility fn from(
                find: impl Fn(&std::ffi::CStr) -> Option<std::ptr::NonNull<std::ffi::c_void>>,
            ) -> anyhow::Result<Self> {
                let any = |names: &[&std::ffi::CStr]| {
                    let found = names.iter().find_map(|name| find(name));
                    found.ok_or_else(|| anyhow::anyhow!("the library lacks {names:?}"))
                };
                // SAFETY: each signature is that of its symbols.
                Ok(unsafe { Self { $($field: std::mem::transmute(any(&[$($symbol),+])?),)* } })
            }
        }
    };
}
pub(crate) use functions;
