//! Opening a module's file, and checking its tables.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ucx_module::{Accelerator, Cm, ENTRY, Entry, Head, Module, Transport, VERSION};

/// Why a file is of no use.
#[derive(Debug)]
pub(super) enum Refusal {
    /// The dynamic linker's words, which name a vendor's library that is missing.
    Unloadable(String),
    /// The rest of a sentence about the file.
    Mismatched(String),
}

/// Loads the file for good, and returns its table.
pub(super) fn open(
    path: &Path,
    has_its_table: fn(&Module) -> bool,
) -> Result<&'static Module, Refusal> {
    let unloadable = |error: io::Error| Refusal::Unloadable(error.to_string());
    let foreign = || Refusal::Mismatched("is not a module of ucx-rs".to_owned());
    // Upstream's modules have the same names. Loading one would run its constructors, and could
    // bring a second UCX into the process.
    if !mentions(File::open(path).map_err(unloadable)?, ENTRY.to_bytes()).map_err(unloadable)? {
        return Err(foreign());
    }
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|e| unloadable(e.into()))?;
    // SAFETY: the file is in a directory that the user or the installation names for modules.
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
    let module = unsafe { checked(entry.ok_or_else(foreign)?()) }?;
    match has_its_table(module) {
        true => Ok(module),
        false => Err(mismatched("lacks the table for its hardware")),
    }
}

fn mismatched(why: &str) -> Refusal {
    Refusal::Mismatched(why.to_owned())
}

/// # Safety
/// `module` and its tables must be null, or start with a true [`Head`] and live for ever.
unsafe fn checked(module: *const Module) -> Result<&'static Module, Refusal> {
    if module.is_null() {
        return Err(mismatched("has no table"));
    }
    // SAFETY: each table is read only as far as its head allows, and as raw words until its
    // functions are known not to be null.
    unsafe {
        check_table(module, offset_of!(Module, accelerator))?;
        check_inner::<Accelerator>(&raw const (*module).accelerator)?;
        check_inner::<Transport>(&raw const (*module).transport)?;
        check_inner::<Cm>(&raw const (*module).cm)?;
        Ok(&*module)
    }
}

/// # Safety
/// `field` must hold null, or the address of a table that starts with a true [`Head`].
unsafe fn check_inner<T>(field: *const Option<&T>) -> Result<(), Refusal> {
    // SAFETY: an optional reference has the layout of a pointer, and this one is null or points to
    // a table with a true head.
    unsafe {
        match field.cast::<*const T>().read() {
            table if table.is_null() => Ok(()),
            table => check_table(table, size_of::<T>()),
        }
    }
}

/// Checks a table whose fields from the head to the offset `functions_end` are all functions.
///
/// # Safety
/// `table` must start with a true [`Head`].
unsafe fn check_table<T>(table: *const T, functions_end: usize) -> Result<(), Refusal> {
    // SAFETY: every version's table starts with a `Head`, and the read needs no alignment.
    let head = unsafe { table.cast::<Head>().read_unaligned() };
    if head.version != VERSION {
        return Err(Refusal::Mismatched(format!(
            "has version {} of the module interface, not {VERSION}",
            head.version
        )));
    }
    if !head.fits::<T>() {
        return Err(mismatched("is older than the library"));
    }
    if !table.is_aligned() {
        return Err(mismatched("has a misaligned table"));
    }
    let mut offsets = (size_of::<Head>()..functions_end).step_by(size_of::<usize>());
    // SAFETY: the table is aligned, and its head says that it is this long.
    match offsets.any(|offset| unsafe { table.byte_add(offset).cast::<usize>().read() } == 0) {
        true => Err(mismatched("has a null function in its table")),
        false => Ok(()),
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

    /// A table of type `T` with no zero word.
    fn table_of<T>() -> &'static mut [usize] {
        let table = vec![1; size_of::<T>() / size_of::<usize>()].leak();
        // SAFETY: every table is longer than its head.
        unsafe { table.as_mut_ptr().cast::<Head>().write(Head::of::<T>()) };
        table
    }

    #[test]
    fn a_null_table_or_function_is_refused() {
        let word = |offset| offset / size_of::<usize>();
        let complaint = |module: *const usize| {
            // SAFETY: the heads are true, the tables are leaked, and no function is called.
            match unsafe { checked(module.cast()) } {
                Err(Refusal::Mismatched(why)) => why,
                _ => String::new(),
            }
        };
        assert_eq!(complaint(std::ptr::null()), "has no table");
        for (offset, inner) in [
            (offset_of!(Module, accelerator), table_of::<Accelerator>()),
            (offset_of!(Module, transport), table_of::<Transport>()),
            (offset_of!(Module, cm), table_of::<Cm>()),
        ] {
            let module = table_of::<Module>();
            module[word(offset_of!(Module, accelerator))..].fill(0);
            module[word(offset)] = inner.as_ptr() as usize;
            assert_eq!(complaint(module.as_ptr()), "");
            inner[inner.len() - 1] = 0;
            module[word(offset)] = inner.as_ptr() as usize;
            assert!(complaint(module.as_ptr()).contains("null function"));
            module[word(offset)] = 0;
            module[word(offset_of!(Module, start))] = 0;
            assert!(complaint(module.as_ptr()).contains("null function"));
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
