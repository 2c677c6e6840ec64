//! Opening a module's file, and checking its tables.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ucx_module::{Accelerator, ENTRY, Entry, Head, Manager, Module, Transport, VERSION};

/// Why a file is of no use.
#[derive(Debug)]
pub(super) enum Refusal {
    /// The dynamic linker's words, which name a vendor's library that is missing.
    Unloadable(String),
    /// The rest of a sentence about the file.
    Mismatched(String),
}

/// Loads the file for good, and returns its table.
pub(super) fn open(path: &Path) -> Result<&'static Module, Refusal> {
    let unloadable = |error: io::Error| Refusal::Unloadable(error.to_string());
    let foreign = || Refusal::Mismatched("is not a module of ucx-rs".to_owned());
    // Upstream's modules have the same names. Loading one would run its constructors, and could
    // bring a second UCX into the process.
    if !mentions(File::open(path).map_err(unloadable)?, ENTRY.to_bytes()).map_err(unloadable)? {
        return Err(foreign());
    }
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|e| unloadable(e.into()))?;
    // SAFETY: the file is in a folder that the user or the installation names for modules.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if library.is_null() {
        // SAFETY: after a failure `dlerror` gives a string, which lives until the next call.
        let why = unsafe { CStr::from_ptr(libc::dlerror()) };
        return Err(Refusal::Unloadable(why.to_string_lossy().into_owned()));
    }
    // SAFETY: the library is open, and an export of this name is an `Entry` in every version.
    let entry = unsafe {
        std::mem::transmute::<*mut c_void, Option<Entry>>(libc::dlsym(library, ENTRY.as_ptr()))
    };
    // SAFETY: the library is never closed, and its tables start with heads.
    unsafe { checked(entry.ok_or_else(foreign)?()) }
}

/// # Safety
/// `module` and its tables must start with a true [`Head`], and live for ever.
unsafe fn checked(module: *const Module) -> Result<&'static Module, Refusal> {
    // SAFETY: each table is read only as far as its head allows. Until then the inner ones are
    // held as pointers.
    unsafe {
        check_head(module)?;
        check_head(
            (&raw const (*module).accelerator)
                .cast::<*const Accelerator>()
                .read(),
        )?;
        check_head(
            (&raw const (*module).transport)
                .cast::<*const Transport>()
                .read(),
        )?;
        check_head(
            (&raw const (*module).manager)
                .cast::<*const Manager>()
                .read(),
        )?;
        let nothing = || Refusal::Mismatched("has no table".to_owned());
        module.as_ref().ok_or_else(nothing)
    }
}

/// # Safety
/// `table` must be null, or start with a [`Head`].
unsafe fn check_head<T>(table: *const T) -> Result<(), Refusal> {
    // SAFETY: the caller's promise.
    match unsafe { table.cast::<Head>().as_ref() } {
        Some(head) if head.version != VERSION => Err(Refusal::Mismatched(format!(
            "has version {} of the module interface, not {VERSION}",
            head.version
        ))),
        Some(head) if !head.fits::<T>() => {
            Err(Refusal::Mismatched("is older than the library".to_owned()))
        }
        _ => Ok(()),
    }
}

/// Whether `word` occurs in `file`. The names of exports are near the start of a library.
fn mentions(mut file: impl Read, word: &[u8]) -> io::Result<bool> {
    const CHUNK: u64 = 32 << 10;
    let mut window = Vec::new();
    while file.by_ref().take(CHUNK).read_to_end(&mut window)? > 0 {
        if window.windows(word.len()).any(|bytes| bytes == word) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(word.len()));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_across_chunks() {
        for start in [0, (32 << 10) - 2, 70_000] {
            let mut file = vec![0; 70_004];
            assert!(!mentions(&file[..], b"word").unwrap());
            file[start..start + 4].copy_from_slice(b"word");
            assert!(mentions(&file[..], b"word").unwrap());
        }
    }

    #[test]
    fn only_the_head_of_another_version_is_read() {
        for (head, complaint) in [
            (Head::of::<Head>(), "older"),
            (
                Head {
                    size: 8,
                    version: 99,
                },
                "version 99",
            ),
        ] {
            // SAFETY: the head is true, and no table outlives the call, which fails.
            let outcome = unsafe { checked((&raw const head).cast()) }.map(drop);
            assert!(matches!(outcome, Err(Refusal::Mismatched(why)) if why.contains(complaint)));
        }
    }
}
